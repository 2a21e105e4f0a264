package wire

import (
	"bytes"
	"errors"
	"io"
	"strconv"
)

// maxChunkLine bounds a chunk's size line with its extensions.
const maxChunkLine = 4 << 10

// errStarved means that more input is needed.
var errStarved = errors.New("starved")

type bodyState uint8

const (
	inData bodyState = iota
	atChunkEnd
	atChunkSize
	atTrailers
	ended
)

// Body decodes one message's body from a connection, without copying it.
type Body struct {
	conn   *Conn
	length int64
	state  bodyState
	// left is what remains of the body or of the chunk.
	left     int64
	searched int
	trailers []Field
}

// NewBody returns the body of the given length that comes next on c.
func NewBody(c *Conn, length int64) Body {
	b := Body{conn: c, length: length, left: length}
	switch length {
	case 0:
		b.state = ended
	case Chunked:
		b.state = atChunkSize
	}
	return b
}

// take returns the next buffered piece, errStarved, or io.EOF at the end.
func (b *Body) take() ([]byte, error) {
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

// fill waits for the input that take lacked.
func (b *Body) fill() error {
	err := b.conn.Fill()
	if !errors.Is(err, io.EOF) {
		return err
	}
	if b.length != UntilClose {
		return io.ErrUnexpectedEOF
	}
	b.state = ended
	return nil
}

func (b *Body) takeData() ([]byte, error) {
	piece := b.conn.Buffered()
	if len(piece) == 0 {
		return nil, errStarved
	}
	piece = piece[:min(len(piece), MaxHead)] // leaves a writer room for framing
	if b.length != UntilClose {
		piece = piece[:min(int64(len(piece)), b.left)]
		if b.left -= int64(len(piece)); b.left == 0 {
			b.state = ended
			if b.length == Chunked {
				b.state = atChunkEnd
			}
		}
	}
	b.conn.Discard(len(piece))
	return piece, nil
}

func (b *Body) readChunkEnd() error {
	buffered := b.conn.Buffered()
	if len(buffered) < 2 {
		return errStarved
	}
	if string(buffered[:2]) != "\r\n" {
		return Malformed("a chunk is longer than its size says")
	}
	b.conn.Discard(2)
	b.state = atChunkSize
	return nil
}

func (b *Body) readChunkSize() error {
	buffered := b.conn.Buffered()
	if bytes.IndexByte(buffered[:min(len(buffered), maxChunkLine)], '\n') < 0 {
		if len(buffered) >= maxChunkLine {
			return Malformed("a chunk's size line is too long")
		}
		return errStarved
	}
	line, rest, err := cutLine(buffered)
	if err != nil {
		return err
	}
	digits, _, _ := bytes.Cut(line, []byte{';'}) // extensions are for one hop
	size, err := strconv.ParseUint(string(bytes.TrimRight(digits, " \t")), 16, 63)
	if err != nil || !isText(line) {
		return Malformed("a chunk's size is not valid")
	}
	if b.left, b.state = int64(size), inData; size == 0 {
		// The line stays in the buffer, where it makes the trailers look like a head.
		b.state = atTrailers
		return nil
	}
	b.conn.Discard(len(buffered) - len(rest))
	return nil
}

func (b *Body) readTrailers() error {
	buffered := b.conn.Buffered()
	size := blockSize(buffered, b.searched)
	if size > MaxHead || size == 0 && len(buffered) >= MaxHead {
		return Malformed("its trailers are over 64 KiB")
	}
	if b.searched = len(buffered); size == 0 {
		return errStarved
	}
	_, block, _ := bytes.Cut(buffered[:size], []byte{'\n'})
	trailers, err := splitFields(nil, block)
	if err != nil {
		return Malformed("its trailers are not valid")
	}
	for _, f := range trailers {
		if !isText(f.Value) {
			return Malformed("a trailer holds a control character")
		}
	}
	b.conn.Discard(size)
	b.trailers, b.state = trailers, ended
	return nil
}
