package message

import (
	"errors"
	"io"
	"syscall"

	"rouse/proxy/internal/socket"
)

// The failures of an Upstream that bear on whether a request may be sent again.
var (
	// ErrNoAnswer means that the other end has left without a byte of the next response.
	// It may have acted on the request.
	ErrNoAnswer = errors.New("the connection ended without an answer")
	// ErrUnprocessed means that the other end has promised not to act on the request.
	ErrUnprocessed = errors.New("the request was turned away unseen")
)

// ErrHeadRefused means that an upstream has said beforehand that the request's head is too large for it.
var ErrHeadRefused = errors.New("the head or the trailers are larger than the app takes")

// IsConnectionLost reports whether err is the end of a connection, and not a fault in what it carried.
func IsConnectionLost(err error) bool {
	_, failed := errors.AsType[syscall.Errno](err)
	return failed || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// ResponseWriter answers one request in its client's protocol.
type ResponseWriter interface {
	WriteInterim(*Response) error
	// WriteResponse sends the whole of a response that has no Body. Otherwise it queues the
	// head, and the body follows through the BodyWriter.
	WriteResponse(*Response) error
	BodyWriter
	// Upgrade sends a 101, and returns the client's end of what follows.
	Upgrade(*Response) (Tunnel, error)
	// Abort shows that the response is not whole.
	Abort()
}

// Upstream carries one request to an app, or to its host. One goroutine may write the body
// while another reads the response.
type Upstream interface {
	// SetWatch comes first.
	SetWatch(socket.Watch)
	// WriteRequest sends the whole of a request that has no Body. Otherwise it queues the
	// head, and the body follows through the BodyWriter. ReadResponse reports its failure.
	WriteRequest(*Request)
	BodyWriter
	// ReadResponse returns the next interim or final response, which is the caller's to
	// change until the next call or Release.
	ReadResponse() (*Response, error)
	// Tunnel follows a 101.
	Tunnel() Tunnel
	// Reused reports whether the connection is older than the request, and so may have died by itself.
	Reused() bool
	// Close and Abort fail what is under way with net.ErrClosed. After Abort the other end cannot take
	// the request for a whole one. Any goroutine may call them before Release.
	Close()
	Abort()
	// Release ends the exchange, once nothing reads or writes. With clean, both messages
	// are complete, so the connection may serve another.
	Release(clean bool)
}

// Tunnel is one end of a byte stream. End passes a half-close on.
type Tunnel interface {
	Body
	BodyWriter
	// Close lets what was written arrive, and Abort shows a failure. Any goroutine may call them.
	Close()
	Abort()
}
