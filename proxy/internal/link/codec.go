package link

import (
	"encoding/binary"

	"rouse/proxy/internal/message"
)

// maxFields leaves room for those that the nodes add.
const maxFields = message.MaxFields + 64

const errBadBlock = message.Malformed("its head on the link is not valid")

// codec is the http2.Codec of a multiplexed link. Unlike HPACK it keeps the spelling of names and
// a response's reason, has no state, and costs one copy. A number is a varint, and a text is its
// size as a number and then its bytes.
//
//	request    upgrade (0 or 1), length + 1, method, target, host, fields
//	response   close (0 or 1), length + 1, status, reason, fields
//	trailers   fields
//	fields     a name and a value each, to the end of the block
type codec struct{}

func (codec) SetTableSize(uint32) {}

func (codec) AppendRequest(block []byte, req *message.Request) []byte {
	block = binary.AppendUvarint(appendFlag(block, req.Upgrade), uint64(req.Length+1))
	block = appendText(appendText(appendText(block, req.Method), req.Target), req.Host)
	return appendFields(block, req.Fields)
}

func (codec) AppendResponse(block []byte, resp *message.Response) []byte {
	block = binary.AppendUvarint(appendFlag(block, resp.Close), uint64(resp.Length+1))
	block = appendText(binary.AppendUvarint(block, uint64(resp.Status)), resp.Reason)
	return appendFields(block, resp.Fields)
}

func (codec) AppendTrailers(block []byte, trailers []message.Field) []byte {
	return appendFields(block, trailers)
}

func appendFlag(block []byte, set bool) []byte {
	if set {
		return append(block, 1)
	}
	return append(block, 0)
}

func appendText(block, text []byte) []byte {
	return append(binary.AppendUvarint(block, uint64(len(text))), text...)
}

func appendFields(block []byte, fields []message.Field) []byte {
	for i := range fields {
		block = appendText(appendText(block, fields[i].Name), fields[i].Value)
	}
	return block
}

func (codec) DecodeRequest(block []byte, req *message.Request, ended bool) error {
	r := reader{rest: req.Keep(block)}
	req.Upgrade = r.number() == 1
	req.Length = r.number() - 1
	req.Method, req.Target, req.Host = r.text(), r.text(), r.text()
	if !message.IsToken(req.Method) || !message.IsTarget(req.Target) || !message.IsText(req.Host) || ended && req.Length > 0 {
		return errBadBlock
	}
	return r.fields(&req.Message)
}

func (codec) DecodeResponse(block []byte, resp *message.Response, _ bool) error {
	r := reader{rest: resp.Keep(block)}
	resp.Close = r.number() == 1
	resp.Length = r.number() - 1
	status := r.number()
	resp.Reason = r.text()
	if status < 100 || status > 999 || !message.IsText(resp.Reason) {
		return errBadBlock
	}
	resp.Status = int(status)
	return r.fields(&resp.Message)
}

func (codec) DecodeTrailers(block []byte, trailers *message.Message) error {
	r := reader{rest: trailers.Keep(block)}
	return r.fields(trailers)
}

// reader gives zeros once it has failed.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) number() int64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || int64(n) < 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return int64(n)
}

func (r *reader) text() []byte {
	size := r.number()
	if size > int64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	text := r.rest[:size:size]
	r.rest = r.rest[size:]
	return text
}

// fields reads the rest of the block. It checks them again, since they may go on as lines of HTTP/1.1.
func (r *reader) fields(m *message.Message) error {
	for len(r.rest) > 0 {
		name, value := r.text(), r.text()
		if !message.IsToken(name) || !message.IsText(value) || len(m.Fields) == maxFields {
			return errBadBlock
		}
		m.Fields = append(m.Fields, message.Field{Name: name, Value: value, Role: message.RoleOf(name)})
	}
	if r.failed {
		return errBadBlock
	}
	return nil
}
