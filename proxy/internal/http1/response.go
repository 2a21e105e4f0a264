package http1

import (
	"bytes"
	"errors"

	"rouse/proxy/internal/message"
)

// interpretResponse fills an empty response from the text of a head, and keeps referring to that text.
// The response's Length may be untilClose.
func interpretResponse(r *message.Response, text []byte, forHead bool) error {
	line, err := splitHead(text, &r.Message)
	if err != nil && errors.Is(err, errBareLineFeed) {
		// Small hand-written servers do this, and the client gets proper lines.
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\n"), []byte("\r\n"))
		line, err = splitHead(text, &r.Message)
	}
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(line, []byte("HTTP/1.")) || !message.IsText(line) {
		return message.Malformed("it does not begin with an HTTP/1.x status line")
	}
	if !parsePlainResponse(r, line) {
		if err := parseResponse(r, text); err != nil {
			return err
		}
	}
	_, status, _ := bytes.Cut(line, []byte{' '})
	code, reason, _ := bytes.Cut(message.Trim(status), []byte{' '})
	if len(code) != len("200") || message.Decimal(code) < 100 {
		return message.Malformed("its status code is not from 100 to 999")
	}
	r.Reason = reason
	if forHead || r.Bodiless() {
		r.Length = 0
	}
	r.Close = r.Close || r.Length == untilClose
	_, err = applyConnection(r.Fields)
	return err
}

func parseResponse(r *message.Response, text []byte) error {
	p := borrowParser(text)
	defer parsers.Put(p)
	parsed := &p.response
	if err := parsed.Read(p.buffer); err != nil {
		return explain(err)
	}
	r.Status = parsed.StatusCode()
	r.Length = int64(parsed.ContentLength())
	r.Close = parsed.ConnectionClose()
	return checkFraming(&r.Message)
}
