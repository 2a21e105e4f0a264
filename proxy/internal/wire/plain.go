package wire

import "bytes"

// Nearly every head is plain: HTTP/1.1, with at most one Content-Length and nothing else that
// bears on its framing or its connection. Such a head needs no second parser, and any other
// is left to fasthttp. A fuzz test holds the two ways together.

// plainFields returns the body's length, or UntilClose if none is given, and how many Hosts there are.
func (h *head) plainFields() (length int64, hosts int, plain bool) {
	length, types := UntilClose, 0
	for i := range h.Fields {
		f := &h.Fields[i]
		plain = isText(f.Value)
		switch f.Role {
		case EndToEnd:
			if Is(f.Name, "content-type") {
				types++
			}
			plain = plain && types <= 1 && !Is(f.Name, "trailer")
		case Host:
			hosts, plain = hosts+1, plain && len(f.Value) > 0
		case ContentLength:
			first := length == UntilClose
			length = decimal(f.Value)
			plain = first && length >= 0
		case Connection:
			plain = Is(f.Value, "keep-alive")
		case HopByHop, TE:
		case TransferEncoding, Upgrade:
			plain = false
		}
		if !plain {
			break
		}
	}
	return length, hosts, plain
}

// decimal returns -1 for anything but a few digits.
func decimal(digits []byte) (n int64) {
	if len(digits) == 0 || len(digits) > 15 {
		return -1
	}
	for _, c := range digits {
		if c < '0' || c > '9' {
			return -1
		}
		n = 10*n + int64(c-'0')
	}
	return n
}

// parsePlain is parse for a plain head, and reports whether it is one.
func (r *Request) parsePlain(line []byte) bool {
	line, current := bytes.CutSuffix(line, []byte(" HTTP/1.1"))
	space := bytes.IndexByte(line, ' ')
	if !current || space < 0 {
		return false
	}
	method, target := line[:space], line[space+1:]
	length, hosts, plain := r.plainFields()
	if !plain || hosts != 1 || !isToken(method) || len(target) == 0 || target[0] != '/' {
		return false
	}
	for _, c := range target {
		if c <= ' ' || c == 0x7f {
			return false
		}
	}
	r.Method, r.Target, r.Length, r.Close = method, target, max(length, 0), false
	return true
}

// parsePlain is parse for a plain head, and reports whether it is one.
func (r *Response) parsePlain(line []byte) bool {
	rest, current := bytes.CutPrefix(line, []byte("HTTP/1.1 "))
	if !current || len(rest) < 4 || rest[3] != ' ' {
		return false
	}
	status := decimal(rest[:3])
	length, _, plain := r.plainFields()
	if !plain || status < 200 || length < 0 {
		return false
	}
	r.Status, r.Length, r.Close = int(status), length, false
	return true
}
