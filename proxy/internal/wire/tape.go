package wire

import "slices"

// MaxTape is how much of its input one connection may keep.
const MaxTape = 10 << 20

// The states of a connection's recording.
const (
	notRecording = iota
	recordingAll
	recordingWhatFits
)

// tape holds input that was read early, or is kept to be read again. It comes
// before the socket's.
type tape struct {
	allowance *Allowance
	taken     int
	blocks    [][]byte
	// The next byte is blocks[block][offset].
	block, offset int
}

// chargeTo moves what the tape has taken to an allowance, even beyond its bounds.
func (t *tape) chargeTo(allowance *Allowance) {
	if t.taken > 0 && t.allowance != allowance {
		t.allowance.add(t.taken)
		allowance.add(-t.taken)
	}
	t.allowance = allowance
}

// extend reads from the socket onto the tape, unless memory has run out.
func (c *Conn) extend() (full bool, err error) {
	t := &c.tape
	last := len(t.blocks) - 1
	if last < 0 || len(t.blocks[last]) == cap(t.blocks[last]) {
		size := min(max(t.taken, smallBuffer), MaxHead, MaxTape-t.taken)
		if size <= 0 || !t.allowance.take(size) {
			return true, nil
		}
		t.blocks, t.taken, last = append(t.blocks, make([]byte, 0, size)), t.taken+size, last+1
	}
	block := t.blocks[last]
	n, err := c.input.Read(block[len(block):cap(block)])
	if t.blocks[last] = block[:len(block)+n]; n > 0 {
		return false, nil // TLS gives its end with the last bytes, and again after them
	}
	return false, err
}

// readAhead reads until the socket fails, or with nil until memory runs out.
func (c *Conn) readAhead(allowance *Allowance) error {
	for c.tape.chargeTo(allowance); ; {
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
		if c.recording.Load() == notRecording {
			c.DropTape()
			return c.input.Read(p)
		}
		full, err := c.extend()
		if err != nil {
			return 0, err
		}
		if full && !c.recording.CompareAndSwap(recordingWhatFits, notRecording) {
			if <-c.proceed; c.interrupted.Load() {
				return 0, ErrInterrupted
			}
		}
	}
}

// Record keeps all input from the first unconsumed byte on, so that Rewind can
// bring it back. When the tape or the allowance is full, reads wait for
// StopRecording, RecordWhileItFits or Interrupt. Nothing may be reading.
func (c *Conn) Record(allowance *Allowance) {
	t := &c.tape
	t.chargeTo(allowance)
	if rest := t.unplayed(); len(t.blocks) > 0 {
		t.blocks[t.block] = rest
		t.blocks, t.block, t.offset = t.blocks[t.block:], 0, 0
	}
	if buffered := c.Buffered(); len(buffered) > 0 {
		t.blocks, t.taken = slices.Insert(t.blocks, 0, slices.Clip(slices.Clone(buffered))), t.taken+len(buffered)
		allowance.add(-len(buffered))
		c.Discard(len(buffered))
	}
	if c.proceed == nil {
		c.proceed = make(chan struct{}, 1)
	}
	c.recording.Store(recordingAll)
}

// RecordWhileItFits has a recording stop when it is full, and not hold reads up.
// Another goroutine may be reading.
func (c *Conn) RecordWhileItFits() {
	c.recording.CompareAndSwap(recordingAll, recordingWhatFits)
	c.nudgeReader()
}

// StopRecording gives up the way back. Another goroutine may be reading.
func (c *Conn) StopRecording() {
	if c.recording.Load() != notRecording {
		c.recording.Store(notRecording)
		c.nudgeReader()
	}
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
	if c.recording.Swap(notRecording) == notRecording {
		return false
	}
	c.Discard(len(c.Buffered()))
	c.tape.block, c.tape.offset = 0, 0
	return true
}

// DropSpentTape is DropTape, unless the tape is recording or has input to come.
func (c *Conn) DropSpentTape() {
	if c.recording.Load() == notRecording && len(c.tape.unplayed()) == 0 {
		c.DropTape()
	}
}

// DropTape returns the connection's share of the allowance. Nothing else may be
// reading.
func (c *Conn) DropTape() {
	if c.tape.taken > 0 {
		c.tape.allowance.add(c.tape.taken)
		c.tape = tape{}
	}
}
