package wire

import (
	"bytes"
	"errors"
	"net/http"
)

// Response is the head of a response.
type Response struct {
	head
	Status int
	// StatusText is the code and the reason, as the app wrote them.
	StatusText []byte
}

// Read reads the next response head, interim or final. It returns io.EOF if the
// connection ends before the first byte.
func (r *Response) Read(c *Conn, forHead bool) error {
	line, err := r.read(c)
	if err != nil && errors.Is(err, errBareLineFeed) {
		// Small hand-written servers do this, and the client gets proper lines.
		r.bytes = bytes.ReplaceAll(bytes.ReplaceAll(r.bytes, []byte("\r\n"), []byte("\n")), []byte("\n"), []byte("\r\n"))
		line, err = r.split()
	}
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(line, []byte("HTTP/1.")) || !isText(line) {
		return Malformed("it does not begin with an HTTP/1.x status line")
	}
	if !r.parsePlain(line) {
		if err := r.parse(); err != nil {
			return err
		}
	}
	r.StatusText = trim(line[len("HTTP/1.1 "):])
	if r.StatusText[0] == '0' {
		return Malformed("its status code is below 100")
	}
	if err := r.checkFraming(); err != nil {
		return err
	}
	if forHead || r.Status < 200 || r.Status == http.StatusNoContent || r.Status == http.StatusNotModified {
		r.Length = 0
	}
	r.Close = r.Close || r.Length == UntilClose
	_, err = applyConnection(r.Fields)
	return err
}

func (r *Response) parse() error {
	p := borrowParser(r.bytes)
	defer parsers.Put(p)
	parsed := &p.response
	if err := parsed.Read(p.buffer); err != nil {
		return explain(err)
	}
	r.Status, r.Length, r.Close = parsed.StatusCode(), int64(parsed.ContentLength()), parsed.ConnectionClose()
	return nil
}
