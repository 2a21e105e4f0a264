package socket

import (
	"errors"
	"os"
	"strconv"
)

// Queue adds a small piece of a message, to be sent by the next Flush.
func (c *Conn) Queue(p []byte) { c.out = append(c.out, p...) }

// QueueString is Queue for a string.
func (c *Conn) QueueString(s string) { c.out = append(c.out, s...) }

// QueueInt is Queue for a number.
func (c *Conn) QueueInt(n int64, base int) { c.out = strconv.AppendInt(c.out, n, base) }

// QueueLine is Queue for a name and a value, as a header line.
func (c *Conn) QueueLine(name, value []byte) {
	c.out = append(append(append(append(c.out, name...), ": "...), value...), "\r\n"...)
}

// Write queues a piece of up to MaxPiece bytes. It sends a large one at once if nothing is
// queued before it, which saves a copy.
func (c *Conn) Write(piece []byte) error {
	if len(c.out) == 0 && len(piece) >= smallBuffer {
		return c.Send(piece)
	}
	if err := c.Reserve(len(piece)); err != nil {
		return err
	}
	c.Queue(piece)
	return nil
}

// Reserve makes room to queue n bytes without allocating. It flushes if it has to.
func (c *Conn) Reserve(n int) error {
	if len(c.out)+n > largeBuffer {
		if err := c.Flush(); err != nil {
			return err
		}
	}
	if len(c.out)+n > smallBuffer && c.outLarge == nil {
		c.outLarge = largeBuffers.Get().(*[largeBuffer]byte)
		c.out = append(c.outLarge[:0], c.out...)
	}
	return nil
}

// Flush sends what is queued.
func (c *Conn) Flush() error {
	queued := c.out
	c.out = c.out[:0]
	return c.Send(queued)
}

// FlushAndAwait is Flush for a whole request on a connection that has just been found not to be
// stale. It may wait for the answer to begin, for as long as a read would before its first check.
func (c *Conn) FlushAndAwait() error {
	if c.rawIO == nil || c.secure != nil || arm(&c.readArmed, c.watch.FirstCheck(), c.socket.SetReadDeadline) != nil {
		return c.Flush()
	}
	queued := c.out
	c.out = c.out[:0]
	return c.Send(queued[c.rawIO.sendAndAwait(queued):])
}

// Send sends p at once. Nothing may be queued.
func (c *Conn) Send(p []byte) error {
	if c.secure == nil || len(p) == 0 {
		return c.sendPlain(p)
	}
	return c.sendSecure(p)
}

func (c *Conn) sendPlain(p []byte) error {
	for due := c.watch.FirstCheck(); len(p) > 0; due = c.watch.NextCheck() {
		if err := arm(&c.writeArmed, due, c.socket.SetWriteDeadline); err != nil {
			return err
		}
		n, err := c.plain.Write(p)
		p = p[n:]
		if n > 0 {
			c.watch.Touch()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		c.writeArmed = 0
		if err := c.watch.Check(); err != nil {
			return err
		}
	}
	return nil
}
