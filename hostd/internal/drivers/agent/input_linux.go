package agent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"rouse/internal/model/channel"
)

// input holds what a client has sent, up to channel.Window, until it is read.
type input struct {
	conn *channel.Conn
	// reading and unreported belong to the one goroutine that reads.
	reading    bytes.Buffer
	unreported int

	mu      sync.Mutex // guards the rest
	changed sync.Cond
	pending bytes.Buffer
	begun   bool
	// err follows the last byte. It is io.EOF only if the client said that the input is complete.
	err error
}

func newInput(conn *channel.Conn) *input {
	in := &input{conn: conn}
	in.changed.L = &in.mu
	return in
}

// add reports false if the client has ignored the window.
func (in *input) add(data []byte) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.pending.Len()+len(data) > channel.Window {
		return false
	}
	in.begun = true
	in.pending.Write(data)
	in.changed.Signal()
	return true
}

func (in *input) end(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.err = err
	}
	in.changed.Signal()
}

// cutShort reports whether some input has come, and not its end.
func (in *input) cutShort() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.begun && !errors.Is(in.err, io.EOF)
}

// fill returns when in.reading has bytes, or with the input's error.
func (in *input) fill() error {
	if in.reading.Len() > 0 {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.pending.Len() == 0 {
		if in.err != nil {
			return in.err
		}
		in.changed.Wait()
	}
	in.reading.Reset()
	in.reading, in.pending = in.pending, in.reading
	return nil
}

func (in *input) Read(p []byte) (int, error) {
	if err := in.fill(); err != nil {
		return 0, err
	}
	n, _ := in.reading.Read(p)
	in.report(n)
	return n, nil
}

// WriteTo spares io.Copy a buffer.
func (in *input) WriteTo(w io.Writer) (written int64, err error) {
	for err == nil {
		if err = in.fill(); errors.Is(err, io.EOF) {
			return written, nil
		} else if err != nil {
			break
		}
		var n int
		n, err = w.Write(in.reading.Next(channel.MaxPayload))
		written += int64(n)
		in.report(n)
	}
	return written, err
}

// report opens the window again, a quarter at a time, so that a keystroke costs no frame.
func (in *input) report(n int) {
	in.unreported += n
	if in.unreported >= channel.Window/4 {
		_ = in.conn.Send(channel.Consumed, binary.BigEndian.AppendUint32(nil, uint32(in.unreported))) // a failure ends the input too
		in.unreported = 0
	}
}
