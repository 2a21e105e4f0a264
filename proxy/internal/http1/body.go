package http1

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"sync/atomic"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// maxChunkLine bounds a chunk's size line with its extensions.
const maxChunkLine = 4 << 10

type bodyState uint8

const (
	inData bodyState = iota
	atChunkEnd
	atChunkSize
	atTrailers
	ended
)

// body decodes one message's body from a connection, without copying it.
type body struct {
	conn   *socket.Conn
	length int64
	state  bodyState
	// left is what remains of the body or of the chunk.
	left     int64
	searched int
	trailers []message.Field
	// unfinished is set until the whole body is off the connection. Any goroutine may look.
	unfinished atomic.Bool
}

// attach gives m the body that comes next on c: inline if all of it is buffered, and otherwise as b.
func (b *body) attach(c *socket.Conn, m *message.Message) {
	if buffered := c.Buffered(); 0 <= m.Length && m.Length <= int64(min(len(buffered), socket.MaxPiece)) {
		m.Inline = buffered[:m.Length]
		c.Discard(len(m.Inline))
		return
	}
	b.begin(c, m.Length)
	m.Body = b
	m.Length = max(m.Length, message.Unsized)
}

func (b *body) begin(c *socket.Conn, length int64) {
	*b = body{conn: c, length: length, left: length}
	b.unfinished.Store(true)
	if length == message.Unsized {
		b.state = atChunkSize
	}
}

func (b *body) end() {
	b.state = ended
	b.unfinished.Store(false)
}

func (b *body) Trailers() []message.Field { return b.trailers }
func (b *body) Interrupt()                { b.conn.Interrupt() }
func (b *body) Resume()                   { b.conn.Resume() }

func (b *body) Next() ([]byte, error) {
	for {
		var err error
		switch b.state {
		case inData:
			return b.takeData()
		case atChunkEnd:
			err = b.readChunkEnd()
		case atChunkSize:
			err = b.readChunkSize()
		case atTrailers:
			err = b.readTrailers()
		case ended:
			err = io.EOF
		}
		if err != nil {
			return nil, err
		}
	}
}

func (b *body) Wait() error {
	err := b.conn.Fill()
	if !errors.Is(err, io.EOF) {
		return err
	}
	if b.length != untilClose {
		return io.ErrUnexpectedEOF
	}
	b.end()
	return nil
}

func (b *body) takeData() ([]byte, error) {
	piece := b.conn.Buffered()
	if len(piece) == 0 {
		return nil, message.ErrPending
	}
	piece = piece[:min(len(piece), socket.MaxPiece)]
	if b.length != untilClose {
		piece = piece[:min(int64(len(piece)), b.left)]
		b.left -= int64(len(piece))
		if b.left == 0 && b.length == message.Unsized {
			b.state = atChunkEnd
		} else if b.left == 0 {
			b.end()
		}
	}
	b.conn.Discard(len(piece))
	return piece, nil
}

func (b *body) readChunkEnd() error {
	buffered := b.conn.Buffered()
	if len(buffered) < 2 {
		return message.ErrPending
	}
	if string(buffered[:2]) != "\r\n" {
		return message.Malformed("a chunk is longer than its size says")
	}
	b.conn.Discard(2)
	b.state = atChunkSize
	return nil
}

func (b *body) readChunkSize() error {
	buffered := b.conn.Buffered()
	if bytes.IndexByte(buffered[:min(len(buffered), maxChunkLine)], '\n') < 0 {
		if len(buffered) >= maxChunkLine {
			return message.Malformed("a chunk's size line is too long")
		}
		return message.ErrPending
	}
	line, rest, err := cutLine(buffered)
	if err != nil {
		return err
	}
	digits, _, _ := bytes.Cut(line, []byte{';'}) // extensions are for one hop
	size, err := strconv.ParseUint(string(bytes.TrimRight(digits, " \t")), 16, 63)
	if err != nil || !message.IsText(line) {
		return message.Malformed("a chunk's size is not valid")
	}
	b.left = int64(size)
	b.state = inData
	if size == 0 {
		// The line stays in the buffer, where it makes the trailers look like a head.
		b.state = atTrailers
		return nil
	}
	b.conn.Discard(len(buffered) - len(rest))
	return nil
}

func (b *body) readTrailers() error {
	buffered := b.conn.Buffered()
	size := blockSize(buffered, b.searched)
	if size > message.MaxHead || size == 0 && len(buffered) >= message.MaxHead {
		return message.Malformed("its trailers are over 64 KiB")
	}
	if size == 0 {
		b.searched = len(buffered)
		return message.ErrPending
	}
	_, block, _ := bytes.Cut(bytes.Clone(buffered[:size]), []byte{'\n'})
	trailers, err := splitFields(nil, block)
	if err != nil {
		return message.Malformed("its trailers are not valid")
	}
	for _, f := range trailers {
		if !message.IsText(f.Value) {
			return message.Malformed("a trailer holds a control character")
		}
	}
	b.conn.Discard(size)
	b.trailers = trailers
	b.end()
	return nil
}
