package socket

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/base/fdpoll"
)

// HungUp reports whether the peer has closed its side, without reading.
func (c *Conn) HungUp() bool { return c.poll(c.hangUp) }

// AllowHalfClose has only a reset count as a hang-up.
func (c *Conn) AllowHalfClose() { c.hangUp = 0 }

// AwaitHangUp reports true once the peer has hung up, and false after Interrupt. It reads
// nothing, so it misses a hang-up that waits behind more than the socket can buffer.
func (c *Conn) AwaitHangUp() bool {
	c.readArmed = 0
	if c.raw == nil || c.socket.SetReadDeadline(time.Time{}) != nil || c.interrupted.Load() {
		return false
	}
	err := c.raw.Read(func(fd uintptr) bool { return fdpoll.Now(fd, c.hangUp) })
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// Stale reports whether an idle connection has been closed or sent anything,
// either of which makes it unfit for another request.
func (c *Conn) Stale() bool {
	if c.rawIO != nil {
		return !c.rawIO.openAndEmpty()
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

// LimitUnsent keeps the kernel from taking much more than the network is ready for. What
// is urgent on a shared connection then waits behind little else.
func (c *Conn) LimitUnsent(bytes int) {
	if c.raw != nil {
		_ = c.raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) // only TCP has it, or needs it
		})
	}
}

// Unacknowledged returns how many of the bytes that were sent the peer has yet to take, or zero if that is not known.
func (c *Conn) Unacknowledged() (bytes int) {
	if c.raw != nil {
		_ = c.raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.TIOCOUTQ) })
	}
	return bytes
}

func (c *Conn) poll(events int16) bool { return c.raw != nil && fdpoll.Socket(c.raw, events) }
