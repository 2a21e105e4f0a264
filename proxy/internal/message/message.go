// Package message is a request and a response as values, whatever protocol carries them.
// Each protocol decodes into these types once, and each upstream encodes from them once.
package message

import (
	"errors"
	"net/http"
)

// The limits on a head and on a block of trailers, alike in every protocol. MaxFields keeps
// a head of tiny fields from costing many times its size.
const (
	MaxHead   = 64 << 10
	MaxFields = 1000
)

// Unsized is the Length of a body whose size is not known in advance.
const Unsized = -1

// ErrHeadTooLarge means that a head is over MaxHead or MaxFields.
var ErrHeadTooLarge = errors.New("the head is over 64 KiB or 1000 fields")

// Malformed is a message that breaks its protocol. The text never quotes the message.
type Malformed string

func (m Malformed) Error() string { return string(m) }

// Message is what requests and responses share.
type Message struct {
	// Fields are in the sender's order.
	Fields []Field
	// Length is the body's size, or Unsized.
	Length int64
	// Body is nil if the whole body has arrived with the head. It is then in Inline and Trailers.
	Body     Body
	Inline   []byte
	Trailers []Field

	text []byte // what Keep has copied
}

// Keep returns a copy of text that is valid until Reset. A message that is reused stops allocating.
func (m *Message) Keep(text []byte) []byte {
	start := len(m.text)
	m.text = append(m.text, text...)
	return m.text[start:len(m.text):len(m.text)]
}

// KeepString is Keep for a string.
func (m *Message) KeepString(text string) []byte {
	start := len(m.text)
	m.text = append(m.text, text...)
	return m.text[start:len(m.text):len(m.text)]
}

// Add appends a field.
func (m *Message) Add(name, value string) {
	kept := m.KeepString(name)
	m.Fields = append(m.Fields, Field{kept, m.KeepString(value), RoleOf(kept)})
}

// Value returns the first value of the field with a name in lower case, or nil if there is none.
func (m *Message) Value(lower string) []byte {
	for i := range m.Fields {
		if Is(m.Fields[i].Name, lower) {
			return m.Fields[i].Value
		}
	}
	return nil
}

// emptied returns an empty message with m's memory, unless an unusually large head has taken that.
func (m *Message) emptied() Message {
	const usualText, usualFields = 8 << 10, 64
	if cap(m.text) > usualText || cap(m.Fields) > usualFields {
		return Message{}
	}
	return Message{Fields: m.Fields[:0], text: m.text[:0]}
}

// Reset empties the message for reuse.
func (m *Message) Reset() { *m = m.emptied() }

// Request is one request, from a client of any protocol.
type Request struct {
	Message
	Method []byte
	// Target is in origin form, byte for byte, or is "*".
	Target []byte
	// Host is the Host field, or the authority that overrides it.
	Host []byte
	// Upgrade is set if the client asks for another protocol.
	Upgrade bool
}

// Reset empties the request for reuse.
func (r *Request) Reset() { *r = Request{Message: r.emptied()} }

// IsHead reports whether the response will have no body, whatever it says.
func (r *Request) IsHead() bool { return string(r.Method) == http.MethodHead }

// Repeatable reports whether an app may be sent the request twice.
func (r *Request) Repeatable() bool {
	return r.Body == nil && (string(r.Method) == http.MethodGet || r.IsHead() || string(r.Method) == http.MethodOptions)
}

// Response is an interim or a final response.
type Response struct {
	Message
	Status int
	Reason []byte
	// Close is set if the sender reads no more of the request, and no other on an HTTP/1 connection.
	Close bool
	// Local is set if the proxy has made the response, and no app has worked on it.
	Local bool
}

// Reset empties the response for reuse.
func (r *Response) Reset() { *r = Response{Message: r.emptied()} }

// SetStatus sets a status with its usual reason.
func (r *Response) SetStatus(status int) {
	r.Status = status
	r.Reason = r.KeepString(http.StatusText(status))
}

// Interim reports whether another response follows.
func (r *Response) Interim() bool {
	return r.Status < http.StatusOK && r.Status != http.StatusSwitchingProtocols
}

// Bodiless reports whether the status rules a body out.
func (r *Response) Bodiless() bool {
	return r.Status < http.StatusOK || r.Status == http.StatusNoContent || r.Status == http.StatusNotModified
}
