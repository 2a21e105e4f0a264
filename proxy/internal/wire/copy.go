package wire

import (
	"errors"
	"io"
	"strconv"
)

// WriteError marks a failure of the receiving side of a copy.
type WriteError struct{ Err error }

func (e WriteError) Error() string { return e.Err.Error() }

func (e WriteError) Unwrap() error { return e.Err }

// Sink is the receiving side of a copy.
type Sink struct {
	Conn    *Conn
	Chunked bool
	// KeepTrailer, if set, chooses the trailers to pass on.
	KeepTrailer func(Field) bool
}

// Copy moves a whole body to a sink in constant memory. It flushes whenever it
// would wait, so nothing is delayed, and leaves the last of the body queued for
// the caller to flush. A body that is cut short is never given an end.
func Copy(to Sink, from *Body) error {
	for {
		piece, err := from.take()
		switch {
		case err == nil:
			err = to.write(piece, from.state == ended)
		case errors.Is(err, errStarved):
			if err = to.Conn.Flush(); err == nil {
				if err := from.fill(); err != nil {
					return err
				}
			}
		case errors.Is(err, io.EOF):
			to.end(from.trailers)
			return nil
		default:
			return err
		}
		if err != nil {
			return WriteError{err}
		}
	}
}

func (s Sink) write(piece []byte, last bool) error {
	c := s.Conn
	if !s.Chunked && !last && len(c.out) == 0 && len(piece) >= smallBuffer {
		return c.send(piece)
	}
	const framing = 32
	if err := c.reserve(len(piece) + framing); err != nil {
		return err
	}
	if s.Chunked {
		c.out = append(strconv.AppendInt(c.out, int64(len(piece)), 16), "\r\n"...)
	}
	c.Queue(piece)
	if s.Chunked {
		c.QueueString("\r\n")
	}
	return nil
}

func (s Sink) end(trailers []Field) {
	if !s.Chunked {
		return
	}
	s.Conn.QueueString("0\r\n")
	for _, f := range trailers {
		if f.Role == EndToEnd && (s.KeepTrailer == nil || s.KeepTrailer(f)) {
			s.Conn.QueueField(f)
		}
	}
	s.Conn.QueueString("\r\n")
}

// Pour copies raw bytes until from ends, and then passes the end on.
func Pour(to, from *Conn) error {
	stream := NewBody(from, UntilClose)
	if err := Copy(Sink{Conn: to}, &stream); err != nil {
		return err
	}
	to.CloseWrite()
	return nil
}

// Flusher is a writer that holds on to what it is given until Flush.
type Flusher interface {
	io.Writer
	Flush() error
}

// Stream is Copy for a receiver that has framing of its own. It returns the trailers.
func (b *Body) Stream(to Flusher) ([]Field, error) {
	for {
		piece, err := b.take()
		switch {
		case err == nil:
			_, err = to.Write(piece)
		case errors.Is(err, errStarved):
			if err = to.Flush(); err == nil {
				if err := b.fill(); err != nil {
					return nil, err
				}
			}
		case errors.Is(err, io.EOF):
			return b.trailers, nil
		default:
			return nil, err
		}
		if err != nil {
			return nil, WriteError{err}
		}
	}
}
