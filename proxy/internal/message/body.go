package message

import (
	"errors"
	"io"
	"slices"
)

// ErrPending means that a body's next piece has yet to arrive.
var ErrPending = errors.New("more of the body is to come")

// Body is a body that streams. One goroutine reads it, and another may call Interrupt.
type Body interface {
	// Next never waits. It returns the next piece, ErrPending, or io.EOF at the end. A piece has
	// at most socket.MaxPiece bytes, and is valid until the next call of Next or Wait.
	Next() ([]byte, error)
	// Wait follows ErrPending, and returns when Next is worth calling again.
	Wait() error
	// Trailers follows io.EOF.
	Trailers() []Field
	// Interrupt makes Wait fail with socket.ErrInterrupted until Resume, which must not overlap a Wait.
	Interrupt()
	Resume()
}

// BodyWriter takes a body that streams. Its calls wait while the receiver is behind.
type BodyWriter interface {
	// Write may hold the piece back until Flush or End.
	Write(piece []byte) error
	Flush() error
	End(trailers []Field) error
}

// WriteError marks a failure of the receiving side of a copy.
type WriteError struct{ Err error }

func (e WriteError) Error() string { return e.Err.Error() }

func (e WriteError) Unwrap() error { return e.Err }

// Copy moves a whole body in constant memory, with the trailers that pass. It flushes whenever
// it would wait, so nothing is delayed. A body that is cut short is never given an end.
func Copy(to BodyWriter, from Body, passes func(Field) bool) error {
	for {
		piece, err := from.Next()
		switch {
		case err == nil:
			err = to.Write(piece)
		case errors.Is(err, ErrPending):
			err = to.Flush()
			if err != nil {
				break
			}
			if err := from.Wait(); err != nil {
				return err
			}
		case errors.Is(err, io.EOF):
			if err := to.End(FilterTrailers(from.Trailers(), passes)); err != nil {
				return WriteError{err}
			}
			return nil
		default:
			return err
		}
		if err != nil {
			return WriteError{err}
		}
	}
}

// FilterTrailers returns the end-to-end trailers that pass, and leaves the original as it is.
func FilterTrailers(trailers []Field, passes func(Field) bool) []Field {
	dropped := func(f Field) bool { return f.Role != EndToEnd || !passes(f) }
	if !slices.ContainsFunc(trailers, dropped) {
		return trailers
	}
	return slices.DeleteFunc(slices.Clone(trailers), dropped)
}
