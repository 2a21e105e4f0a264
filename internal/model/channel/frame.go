// Package channel is the protocol by which a client gets into a machine: to run a command, copy
// files or reach a port. The other end is the agent, in the machine's init or supervisor. Nodes
// only pass the frames on, so bytes arrive unchanged.
//
// A frame is the protocol's version, a kind, a 32-bit length and that many bytes. A channel goes:
//
//	client   Open         Input ... InputEnd     Resize, Signal and Ping at any time
//	agent         Ready   Stdout, Stderr, Consumed ...   Exited or Failed
//
// Failed may come in place of Ready. Only InputEnd and Exited mean that a stream is complete: the
// end of the connection never does. Each end ignores a kind that it does not know.
//
// The package is linked into the init, so it imports nothing of Rouse's.
package channel

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
)

const (
	version    = 1
	headerSize = 6
	// MaxPayload bounds a frame, and so also a command with its variables.
	MaxPayload = 256 << 10
	// Window is how much Input a client may send beyond what the agent has reported as Consumed. The
	// agent can therefore always read on, and a Signal never waits behind input that nothing takes.
	Window = 2 << 20
)

// Kind says what a frame holds.
type Kind byte

// From the client.
const (
	Open     Kind = 'o' // a Request
	Input    Kind = 'i'
	InputEnd Kind = 'e'
	Resize   Kind = 'r' // a Size
	Signal   Kind = 'k' // one byte: a signal's number on Linux
	Ping     Kind = 'p' // keeps a proxy in front of the API from closing a quiet channel
)

// From the agent.
const (
	Ready     Kind = 'R'
	Stdout    Kind = '1'
	Stderr    Kind = '2'
	OutputEnd Kind = 'E' // a port has closed its side
	Consumed  Kind = 'C' // a 32-bit count of bytes
	Exited    Kind = 'X' // an Exit
	Failed    Kind = 'F' // a Failure
)

// Conn sends and receives frames. Any goroutine may send, and one may receive.
type Conn struct {
	reader   *bufio.Reader
	received []byte

	mu      sync.Mutex // guards the rest, and orders frames
	writer  io.Writer
	sending []byte
}

// NewConn returns a Conn that is the only reader of stream.
func NewConn(stream io.ReadWriter) *Conn {
	return &Conn{reader: bufio.NewReader(stream), writer: stream}
}

// Send writes one frame, in one write.
func (c *Conn) Send(kind Kind, payload []byte) error {
	if len(payload) > MaxPayload {
		return fmt.Errorf("the message has %d bytes, and the most is %d", len(payload), MaxPayload)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sending = append(c.sending[:0], version, byte(kind))
	c.sending = binary.BigEndian.AppendUint32(c.sending, uint32(len(payload)))
	c.sending = append(c.sending, payload...)
	_, err := c.writer.Write(c.sending)
	return err
}

// Receive reads one frame. The payload is valid until the next call.
func (c *Conn) Receive() (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(header[2:]))
	if header[0] != version || size > MaxPayload {
		return 0, nil, fmt.Errorf("a frame has version %d and %d bytes", header[0], size)
	}
	c.received = slices.Grow(c.received[:0], size)[:size]
	_, err := io.ReadFull(c.reader, c.received)
	return Kind(header[1]), c.received, err
}

// Rest returns the bytes that follow the frames received so far.
func (c *Conn) Rest() *bufio.Reader { return c.reader }

// Writer returns a writer that sends its bytes as frames of one kind.
func (c *Conn) Writer(kind Kind) io.Writer { return frameWriter{c, kind} }

type frameWriter struct {
	conn *Conn
	kind Kind
}

func (w frameWriter) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, MaxPayload) {
		if err := w.conn.Send(w.kind, part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// Encode returns the payload of a frame.
func Encode[T Request | Size | Exit | Failure | Usage | []Process](message T) []byte {
	payload, _ := json.Marshal(message) // none of these types can fail
	return payload
}

// Decode reads what Encode wrote.
func Decode[T Request | Size | Exit | Failure | Usage | []Process](payload []byte) (message T, err error) {
	err = json.Unmarshal(payload, &message)
	return message, err
}

// ReceiveRequest reads a channel's first frame.
func (c *Conn) ReceiveRequest() (Request, error) {
	kind, payload, err := c.Receive()
	if err != nil {
		return Request{}, err
	}
	if kind != Open {
		return Request{}, fmt.Errorf("the channel begins with a frame of kind %q", kind)
	}
	req, err := Decode[Request](payload)
	if err != nil {
		return req, fmt.Errorf("the channel's request is not valid: %w", err)
	}
	return req, req.Validate()
}
