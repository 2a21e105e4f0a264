package http1

import (
	"bytes"

	"rouse/proxy/internal/message"
)

// request is a request with what only its HTTP/1 connection needs to know.
type request struct {
	message.Request
	http10 bool
	// close is set if the client will not use the connection again.
	close bool
}

// interpret fills an empty request from the text of a head. The request keeps referring to that text.
func (r *request) interpret(text []byte) error {
	line, err := splitHead(text, &r.Message)
	if err != nil {
		return err
	}
	if !r.parsePlain(line) {
		if err := r.parse(text, line); err != nil {
			return err
		}
	}
	return r.interpretFields()
}

func (r *request) parse(text, line []byte) error {
	p := borrowParser(text)
	defer parsers.Put(p)
	parsed := &p.request
	if err := parsed.Read(p.buffer); err != nil {
		return explain(err)
	}
	r.http10 = !parsed.IsHTTP11()
	if r.http10 && string(parsed.Protocol()) != "HTTP/1.0" {
		return message.Malformed("its version is neither HTTP/1.1 nor HTTP/1.0")
	}
	r.Method = line[:len(parsed.Method())]
	r.Target = line[len(r.Method)+1:][:len(parsed.RequestURI())]
	r.close = parsed.ConnectionClose()
	r.Length = int64(parsed.ContentLength())
	if r.Length == untilClose {
		r.Length = 0 // only a response can end that way
	}
	return checkFraming(&r.Message)
}

func (r *request) interpretFields() error {
	upgrade, err := applyConnection(r.Fields)
	if err != nil {
		return err
	}
	for i := range r.Fields {
		switch f := &r.Fields[i]; f.Role {
		case message.Host:
			r.Host = f.Value
		case message.Upgrade:
			// After h2c, the client's requests would reach the app unexamined.
			upgrade = upgrade && !message.HasToken(f.Value, "h2c") && !message.HasToken(f.Value, "h2")
			r.Upgrade = upgrade && !r.http10
		case message.TE:
			if r.http10 { // such a client cannot be sent trailers
				f.Role = message.HopByHop
			}
		default:
		}
	}
	if r.Target[0] != '/' && r.Target[0] != '*' {
		r.splitAbsoluteTarget()
	}
	if !message.IsHost(r.Host) {
		return message.Malformed("its host is not valid")
	}
	if string(r.Method) != "CONNECT" && !message.IsTarget(r.Target) {
		return message.Malformed("its target is not a path")
	}
	return nil
}

func (r *request) splitAbsoluteTarget() {
	_, rest, absolute := bytes.Cut(r.Target, []byte("://"))
	if !absolute {
		return // CONNECT's authority form
	}
	end := bytes.IndexAny(rest, "/?#")
	if end < 0 {
		end = len(rest)
	}
	r.Host = rest[:end]
	r.Target = rest[end:]
	if len(r.Target) == 0 || r.Target[0] != '/' {
		r.Target = append([]byte{'/'}, r.Target...)
	}
}
