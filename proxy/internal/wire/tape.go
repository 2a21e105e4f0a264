package wire

import (
	"slices"
	"sync/atomic"
)

// maxTape is how much of its input one connection may keep.
const maxTape = 10 << 20

// Allowance is the memory that connections share for keeping input.
type Allowance struct{ left atomic.Int64 }

// NewAllowance returns an allowance of the given number of bytes.
func NewAllowance(bytes int64) *Allowance {
	a := &Allowance{}
	a.left.Store(bytes)
	return a
}

// Left returns how many bytes are not in use.
func (a *Allowance) Left() int64 { return a.left.Load() }

func (a *Allowance) take(n int) bool {
	if a.left.Add(-int64(n)) >= 0 {
		return true
	}
	a.left.Add(int64(n))
	return false
}

// tape holds input that was read early, or is kept to be read again. It comes
// before the socket's.
type tape struct {
	allowance *Allowance
	taken     int
	blocks    [][]byte
	// The next byte is blocks[block][offset].
	block, offset int
}

// extend reads from the socket onto the tape, unless memory has run out.
func (c *Conn) extend() (full bool, err error) {
	t := &c.tape
	last := len(t.blocks) - 1
	if last < 0 || len(t.blocks[last]) == cap(t.blocks[last]) {
		size := min(max(t.taken, smallBuffer), MaxHead, maxTape-t.taken)
		if size <= 0 || !t.allowance.take(size) {
			return true, nil
		}
		t.blocks, t.taken, last = append(t.blocks, make([]byte, 0, size)), t.taken+size, last+1
	}
	block := t.blocks[last]
	n, err := c.socket.Read(block[len(block):cap(block)])
	t.blocks[last] = block[:len(block)+n]
	return false, err
}

// readAhead reads until the socket fails, or with nil until memory runs out.
func (c *Conn) readAhead(allowance *Allowance) error {
	for c.tape.allowance = allowance; ; {
		if full, err := c.extend(); full || err != nil {
			return err
		}
	}
}

// unplayed returns the next bytes on the tape, or none at its end.
func (t *tape) unplayed() []byte {
	if len(t.blocks) == 0 {
		return nil
	}
	for t.offset == len(t.blocks[t.block]) && t.block < len(t.blocks)-1 {
		t.block, t.offset = t.block+1, 0
	}
	return t.blocks[t.block][t.offset:]
}

// receive reads the tape, and then the socket.
func (c *Conn) receive(p []byte) (int, error) {
	for {
		if n := copy(p, c.tape.unplayed()); n > 0 {
			c.tape.offset += n
			return n, nil
		}
		if !c.recording.Load() {
			c.DropTape()
			return c.socket.Read(p)
		}
		full, err := c.extend()
		if err != nil {
			return 0, err
		}
		if full {
			if <-c.proceed; c.interrupted.Load() {
				return 0, ErrInterrupted
			}
		}
	}
}

// Record keeps all input from the first unconsumed byte on, so that Rewind can
// bring it back. When the tape or the allowance is full, reads wait for
// StopRecording or Interrupt, so a recording is never incomplete. Nothing may be
// reading.
func (c *Conn) Record(allowance *Allowance) {
	t := &c.tape
	if rest := t.unplayed(); len(t.blocks) > 0 {
		t.blocks[t.block] = rest
		t.blocks, t.block, t.offset = t.blocks[t.block:], 0, 0
	}
	if buffered := c.Buffered(); len(buffered) > 0 {
		t.blocks, t.taken = slices.Insert(t.blocks, 0, slices.Clip(slices.Clone(buffered))), t.taken+len(buffered)
		allowance.left.Add(-int64(len(buffered)))
		c.Discard(len(buffered))
	}
	if t.allowance = allowance; c.proceed == nil {
		c.proceed = make(chan struct{}, 1)
	}
	c.recording.Store(true)
}

// StopRecording gives up the way back. Another goroutine may be reading.
func (c *Conn) StopRecording() {
	c.recording.Store(false)
	c.nudgeReader()
}

func (c *Conn) nudgeReader() {
	select {
	case c.proceed <- struct{}{}:
	default:
	}
}

// Rewind ends a recording and returns to its start, or reports that it was
// stopped. Nothing may be reading.
func (c *Conn) Rewind() bool {
	if !c.recording.Swap(false) {
		return false
	}
	c.Discard(len(c.Buffered()))
	c.tape.block, c.tape.offset = 0, 0
	return true
}

// DropTape returns the connection's share of the allowance. Nothing else may be
// reading.
func (c *Conn) DropTape() {
	if c.tape.taken > 0 {
		c.tape.allowance.left.Add(int64(c.tape.taken))
		c.tape = tape{}
	}
}
