package wire

import (
	"bytes"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Request is the head of a request.
type Request struct {
	head
	Method []byte
	// Target is in origin form, byte for byte, or is "*".
	Target []byte
	// Host is the Host field, or the authority of an absolute target.
	Host   []byte
	HTTP10 bool
	// Upgrade is set if the client asks for another protocol.
	Upgrade bool
}

// Read reads a request whose first byte c has buffered, within timeout.
func (r *Request) Read(c *Conn, timeout time.Duration) error {
	r.Method, r.Target, r.Host, r.HTTP10, r.Upgrade = nil, nil, nil, false, false
	c.readBy = c.dog.Moved().Add(timeout)
	defer func() { c.readBy = 0 }()
	if !isToken(c.Buffered()[:1]) { // such as TLS, which would never reach an empty line
		return Malformed("it is not plain HTTP")
	}
	line, err := r.read(c)
	if err != nil {
		return err
	}
	return r.interpret(line)
}

// Parse is Read for a head that is in hand, and which it keeps.
func (r *Request) Parse(text []byte) error {
	*r = Request{head: head{bytes: text}}
	if len(text) > MaxHead {
		return ErrHeadTooLarge
	} else if blockSize(text, 0) != len(text) || len(text) == 0 {
		return Malformed("it is not one whole head")
	}
	line, err := r.split()
	if err != nil {
		return err
	}
	return r.interpret(line)
}

func (r *Request) interpret(line []byte) error {
	if r.parsePlain(line) {
		return r.interpretFields()
	} else if err := r.parse(line); err != nil {
		return err
	} else if err := r.checkFraming(); err != nil {
		return err
	}
	return r.interpretFields()
}

func (r *Request) parse(line []byte) error {
	p := borrowParser(r.bytes)
	defer parsers.Put(p)
	parsed := &p.request
	if err := parsed.Read(p.buffer); err != nil {
		return explain(err)
	}
	if r.HTTP10 = !parsed.IsHTTP11(); r.HTTP10 && string(parsed.Protocol()) != "HTTP/1.0" {
		return Malformed("its version is neither HTTP/1.1 nor HTTP/1.0")
	}
	r.Method = line[:len(parsed.Method())]
	r.Target = line[len(r.Method)+1:][:len(parsed.RequestURI())]
	r.Close = parsed.ConnectionClose()
	if r.Length = int64(parsed.ContentLength()); r.Length == UntilClose {
		r.Length = 0 // only a response can end that way
	}
	return nil
}

func (r *Request) interpretFields() error {
	upgrade, err := applyConnection(r.Fields)
	if err != nil {
		return err
	}
	for _, f := range r.Fields {
		switch f.Role {
		case Host:
			r.Host = f.Value
		case Upgrade:
			// After h2c, the client's requests would reach the app unexamined.
			upgrade = upgrade && !HasToken(f.Value, "h2c") && !HasToken(f.Value, "h2")
			r.Upgrade = upgrade && !r.HTTP10
		default:
		}
	}
	if r.Target[0] != '/' && r.Target[0] != '*' {
		r.splitAbsoluteTarget()
	}
	if !httpguts.ValidHostHeader(string(r.Host)) {
		return Malformed("its host is not valid")
	}
	return nil
}

func (r *Request) splitAbsoluteTarget() {
	_, rest, absolute := bytes.Cut(r.Target, []byte("://"))
	if !absolute {
		return // CONNECT's authority form
	}
	end := bytes.IndexAny(rest, "/?#")
	if end < 0 {
		end = len(rest)
	}
	r.Host, r.Target = rest[:end], rest[end:]
	if len(r.Target) == 0 || r.Target[0] != '/' {
		r.Target = append([]byte{'/'}, r.Target...)
	}
}

// Safe reports whether the request may be sent to an app twice.
func (r *Request) Safe() bool {
	return string(r.Method) == "GET" || r.IsHead() || string(r.Method) == "OPTIONS"
}

// IsHead reports whether the response will have no body, whatever it says.
func (r *Request) IsHead() bool { return string(r.Method) == "HEAD" }

// AwaitRequest waits until the first byte of a request is buffered. It skips
// the empty lines that some clients send after a body, which gain them no time.
func AwaitRequest(c *Conn) error {
	c.readBy = c.dog.Moved().Add(c.dog.limit)
	defer func() { c.readBy = 0 }()
	for {
		switch buffered := c.Buffered(); {
		case len(buffered) == 0:
			if err := c.Fill(); err != nil {
				return err
			}
		case buffered[0] == '\r' || buffered[0] == '\n':
			c.Discard(1)
		default:
			return nil
		}
	}
}
