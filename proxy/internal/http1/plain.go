package http1

import (
	"bytes"

	"rouse/proxy/internal/message"
)

// Nearly every head is plain: HTTP/1.1, with at most one Content-Length and nothing else that
// bears on its framing or its connection. Such a head needs no second parser, and any other
// is left to fasthttp. A fuzz test checks that the two parsers agree.

// plainFields returns the body's length, or untilClose if none is given, and how many Hosts there are.
func plainFields(fields []message.Field) (length int64, hosts int, plain bool) {
	length = untilClose
	types := 0
	for i := range fields {
		f := &fields[i]
		plain = message.IsText(f.Value)
		switch f.Role {
		case message.EndToEnd:
			if message.Is(f.Name, "content-type") {
				types++
			}
			plain = plain && types <= 1 && !message.Is(f.Name, "trailer")
		case message.Host:
			hosts++
			plain = plain && len(f.Value) > 0
		case message.ContentLength:
			first := length == untilClose
			length = message.Decimal(f.Value)
			plain = first && length >= 0
		case message.Connection:
			plain = message.Is(f.Value, "keep-alive")
		case message.HopByHop, message.TE:
		case message.TransferEncoding, message.Upgrade:
			plain = false
		}
		if !plain {
			break
		}
	}
	return length, hosts, plain
}

// parsePlain is parse for a plain head, and reports whether it is one.
func (r *request) parsePlain(line []byte) bool {
	line, current := bytes.CutSuffix(line, []byte(" HTTP/1.1"))
	space := bytes.IndexByte(line, ' ')
	if !current || space < 0 {
		return false
	}
	method := line[:space]
	target := line[space+1:]
	length, hosts, plain := plainFields(r.Fields)
	if !plain || hosts != 1 || !message.IsToken(method) || !message.IsTarget(target) || target[0] != '/' {
		return false
	}
	r.Method = method
	r.Target = target
	r.Length = max(length, 0)
	return true
}

// parsePlainResponse is parseResponse for a plain head, and reports whether it is one.
func parsePlainResponse(r *message.Response, line []byte) bool {
	rest, current := bytes.CutPrefix(line, []byte("HTTP/1.1 "))
	if !current || len(rest) < 4 || rest[3] != ' ' {
		return false
	}
	status := message.Decimal(rest[:3])
	length, _, plain := plainFields(r.Fields)
	if !plain || status < 200 || length < 0 {
		return false
	}
	r.Status = int(status)
	r.Length = length
	return true
}
