package wire

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/fdpoll"
)

// HungUp reports whether the peer has closed its side, without reading.
func (c *Conn) HungUp() bool { return c.poll(c.hangUp) || c.tie != nil && c.tie.Err() != nil }

// AllowHalfClose has only a reset count as a hang-up.
func (c *Conn) AllowHalfClose() { c.hangUp = 0 }

// TieTo has the end of ctx count as a hang-up.
func (c *Conn) TieTo(ctx context.Context) { c.tie = ctx }

// Spoiled reports whether an idle connection has been closed or sent anything,
// either of which makes it unfit for another request.
func (c *Conn) Spoiled() bool {
	if c.direct != nil {
		return !c.direct.quiet(c.small[smallBuffer-1:])
	}
	return c.poll(pollHangUp | unix.POLLIN)
}

// RequireAcks ends the connection if the peer leaves data unacknowledged for
// limit. Without it, an app's heartbeats to a client that has vanished count as
// traffic until the kernel gives up, many minutes later.
func (c *Conn) RequireAcks(limit time.Duration) {
	if c.raw != nil && c.ackLimit != limit {
		c.ackLimit = limit
		_ = c.raw.Control(func(fd uintptr) { setAckTimeout(fd, limit) })
	}
}

// RelaxAcks undoes a RequireAcks with another limit.
func (c *Conn) RelaxAcks(limit time.Duration) {
	if c.ackLimit != 0 && c.ackLimit != limit {
		c.RequireAcks(0)
	}
}

func (c *Conn) poll(events int16) bool { return c.raw != nil && fdpoll.Socket(c.raw, events) }

// OnHangUp calls f if the peer hangs up before stop is called. Nothing may read
// the connection until stop has returned. A hang-up queues behind a body that
// does not fit the socket's buffers, so with an allowance it reads ahead.
func (c *Conn) OnHangUp(allowance *Allowance, f func()) (stop func()) {
	untie := func() bool { return true }
	if c.tie != nil {
		untie = context.AfterFunc(c.tie, f)
	}
	if c.raw == nil && allowance == nil || c.socket.SetReadDeadline(time.Time{}) != nil {
		return func() { untie() }
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		var err error
		if allowance != nil {
			err = c.readAhead(allowance)
		}
		if err == nil && c.raw == nil {
			return
		} else if err == nil {
			err = c.raw.Read(func(fd uintptr) bool { return fdpoll.Now(fd, c.hangUp) })
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			f()
		}
	})
	return func() {
		untie()
		_ = c.socket.SetReadDeadline(longAgo)
		watching.Wait()
		c.readArmed = 0
	}
}
