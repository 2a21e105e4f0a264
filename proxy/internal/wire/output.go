package wire

import (
	"errors"
	"os"
	"strconv"
)

// Queue adds a small piece of a message, to be sent by the next Flush.
func (c *Conn) Queue(p []byte) { c.out = append(c.out, p...) }

// QueueString is Queue for a string.
func (c *Conn) QueueString(s string) { c.out = append(c.out, s...) }

// QueueInt is Queue for a decimal number.
func (c *Conn) QueueInt(n int64) { c.out = strconv.AppendInt(c.out, n, 10) }

// QueueField adds a header line.
func (c *Conn) QueueField(f Field) {
	c.out = append(append(append(append(c.out, f.Name...), ": "...), f.Value...), "\r\n"...)
}

// reserve makes room to queue n bytes without allocating.
func (c *Conn) reserve(n int) error {
	if len(c.out)+n > largeBuffer {
		if err := c.Flush(); err != nil {
			return err
		}
	}
	if need := len(c.out) + n; need > smallBuffer && c.outLarge == nil {
		c.outLarge = largeBuffers.Get().(*[largeBuffer]byte)
		c.out = append(c.outLarge[:0], c.out...)
	}
	return nil
}

// Flush sends what is queued.
func (c *Conn) Flush() error {
	queued := c.out
	c.out = c.out[:0]
	return c.send(queued)
}

// Ask is Flush for a whole request on a connection that has just been found unspoiled. It may
// wait for the answer to begin, for as long as a read would before its first check.
func (c *Conn) Ask() error {
	if c.direct == nil || c.secure != nil || arm(&c.readArmed, c.firstCheck(), c.socket.SetReadDeadline) != nil {
		return c.Flush()
	}
	queued := c.out
	c.out = c.out[:0]
	return c.send(queued[c.direct.ask(queued):])
}

func (c *Conn) send(p []byte) error {
	if c.secure == nil || len(p) == 0 {
		return c.sendPlain(p)
	}
	_, err := c.secure.Write(p)
	return err
}

func (c *Conn) sendPlain(p []byte) error {
	for due := c.firstCheck(); len(p) > 0; due = c.nextCheck() {
		if err := arm(&c.writeArmed, due, c.socket.SetWriteDeadline); err != nil {
			return err
		}
		n, err := c.plain.Write(p)
		if p = p[n:]; n > 0 {
			c.dog.touch()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		c.writeArmed = 0
		if err := c.check(); err != nil {
			return err
		}
	}
	return nil
}
