package wire

import "sync/atomic"

// maxReadAhead is how much one connection may read ahead.
const maxReadAhead = 10 << 20

// Allowance is the memory that connections share for reading ahead.
type Allowance struct{ left atomic.Int64 }

// NewAllowance returns an allowance of the given number of bytes.
func NewAllowance(bytes int64) *Allowance {
	a := &Allowance{}
	a.left.Store(bytes)
	return a
}

func (a *Allowance) take(n int) bool {
	if a.left.Add(-int64(n)) >= 0 {
		return true
	}
	a.left.Add(int64(n))
	return false
}

// readAhead holds input that was read early, and comes before the socket's.
type readAhead struct {
	allowance *Allowance
	taken     int
	blocks    [][]byte
}

// readAhead reads until the socket fails, or with nil until memory runs out.
func (c *Conn) readAhead(allowance *Allowance) error {
	a := &c.ahead
	for a.allowance = allowance; ; {
		last := len(a.blocks) - 1
		if last < 0 || len(a.blocks[last]) == cap(a.blocks[last]) {
			size := min(max(a.taken, smallBuffer), MaxHead)
			if a.taken+size > maxReadAhead || !allowance.take(size) {
				return nil
			}
			a.blocks, a.taken, last = append(a.blocks, make([]byte, 0, size)), a.taken+size, last+1
		}
		block := a.blocks[last]
		n, err := c.socket.Read(block[len(block):cap(block)])
		if a.blocks[last] = block[:len(block)+n]; err != nil {
			return err
		}
	}
}

// receive reads what was read ahead, and then the socket.
func (c *Conn) receive(p []byte) (int, error) {
	for a := &c.ahead; len(a.blocks) > 0; {
		n := copy(p, a.blocks[0])
		if a.blocks[0] = a.blocks[0][n:]; len(a.blocks[0]) == 0 {
			a.blocks[0], a.blocks = nil, a.blocks[1:]
		}
		if len(a.blocks) == 0 {
			c.DropReadAhead()
		}
		if n > 0 {
			return n, nil
		}
	}
	return c.socket.Read(p)
}

// DropReadAhead returns the connection's share of the allowance. Nothing may be
// reading.
func (c *Conn) DropReadAhead() {
	if c.ahead.taken > 0 {
		c.ahead.allowance.left.Add(int64(c.ahead.taken))
	}
	c.ahead = readAhead{}
}
