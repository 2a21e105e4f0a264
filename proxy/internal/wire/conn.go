// Package wire reads and writes HTTP/1.1 for a proxy. fasthttp's parsers judge
// each head that is not plain. The fields are then passed on from the original
// bytes, in their order and spelling, which fasthttp's own types do not keep.
package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// MaxHead is the size limit on a head, and on a block of trailers.
	MaxHead = 64 << 10

	smallBuffer = 4 << 10
	largeBuffer = MaxHead + smallBuffer
)

// A connection borrows large buffers only while it moves a lot.
var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// ErrInterrupted is returned by reads between Interrupt and Resume.
var ErrInterrupted = errors.New("interrupted")

// Conn is a buffered connection whose every wait is bounded by a Watchdog. One
// goroutine may read while another writes.
type Conn struct {
	socket net.Conn
	raw    syscall.RawConn // nil if the socket has no descriptor
	direct *direct         // nil unless it is TCP, on Linux
	// plain is direct or else the socket, and input is that or else secure, which is TLS on it.
	plain   io.ReadWriter
	input   io.Reader
	secure  *tls.Conn
	beneath *beneathTLS
	// hangUp is the events that mean that the peer has left, and tie, if set, ends when it has.
	hangUp int16
	tie    context.Context
	dog    *Watchdog
	// client, if set, is watched for a hang-up while this connection waits.
	client *Conn

	small       [smallBuffer]byte
	in          []byte // small, or a large buffer; in[start:end] is unread
	start, end  int
	lastRead    int
	tape        tape
	recording   atomic.Int32
	proceed     chan struct{} // wakes a read that waits on a full tape
	readBy      Instant       // if not zero, a deadline that progress does not extend
	readArmed   Instant
	interrupted atomic.Bool

	out        []byte
	outLarge   *[largeBuffer]byte
	writeArmed Instant
	ackLimit   time.Duration
}

// NewConn wraps socket. It needs Watch before it is used.
func NewConn(socket net.Conn) *Conn {
	c := &Conn{socket: socket, plain: socket, hangUp: pollHangUp}
	c.in = c.small[:]
	if sc, ok := socket.(syscall.Conn); ok {
		c.raw, _ = sc.SyscallConn() // without it, hang-ups are seen only by reading
	}
	if c.direct = newDirect(socket, c.raw); c.direct != nil {
		c.plain = c.direct
	}
	c.input = c.plain
	return c
}

// Watch puts the connection under dog. If client is not nil, a wait also ends,
// with ErrHungUp, when the client hangs up.
func (c *Conn) Watch(dog *Watchdog, client *Conn) { c.dog, c.client = dog, client }

// Close closes the socket. Any goroutine may call it.
func (c *Conn) Close() { _ = c.socket.Close() }

// CloseAfter sends a few last bytes, and closes. Nothing else may be writing.
func (c *Conn) CloseAfter(last string) {
	if c.socket.SetWriteDeadline(time.Now().Add(100*time.Millisecond)) == nil {
		_, _ = io.WriteString(c.socket, last)
	}
	c.Close()
}

// Reset closes the socket so that the peer sees an error and not an end.
func (c *Conn) Reset() {
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() {
	if c.secure != nil {
		c.writeArmed = 0 // crypto/tls sets a deadline of its own
		_ = c.secure.CloseWrite()
	}
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// CloseRead ends reads as if the peer had closed. Any goroutine may call it.
func (c *Conn) CloseRead() {
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.CloseRead()
	}
}

// Linger closes once the peer has, or after limit. Closing with unread input
// resets the connection, and the peer could lose the answer just sent.
func (c *Conn) Linger(limit time.Duration) {
	c.CloseWrite()
	if c.socket.SetReadDeadline(time.Now().Add(limit)) == nil {
		_, _ = io.Copy(io.Discard, c.socket)
	}
	c.Close()
}

// Interrupt ends a read in another goroutine, and fails reads until Resume.
func (c *Conn) Interrupt() {
	c.interrupted.Store(true)
	_ = c.socket.SetReadDeadline(longAgo)
	c.nudgeReader()
}

// Resume undoes Interrupt. No read may be under way.
func (c *Conn) Resume() {
	c.interrupted.Store(false)
	c.readArmed = 0
}

// Buffered returns the bytes that were received and not consumed. They are
// valid until the next Fill or Trim.
func (c *Conn) Buffered() []byte { return c.in[c.start:c.end] }

// Discard consumes n buffered bytes.
func (c *Conn) Discard(n int) { c.start += n }

// Fill waits for more bytes.
func (c *Conn) Fill() error {
	unread := c.end - c.start
	switch {
	case c.end == len(c.in) && len(c.in) == smallBuffer:
		c.moveInput(largeBuffers.Get().(*[largeBuffer]byte)[:])
	case unread == 0 && c.lastRead < smallBuffer:
		c.moveInput(c.small[:])
	default:
		c.moveInput(c.in)
	}
	for due := c.firstCheck(); ; due = c.nextCheck() {
		if c.readBy != 0 {
			due = min(due, c.readBy)
		}
		if err := arm(&c.readArmed, due, c.socket.SetReadDeadline); err != nil {
			return err
		}
		if c.interrupted.Load() { // after arming, which could undo an Interrupt
			return ErrInterrupted
		}
		n, err := c.receive(c.in[c.end:])
		if n > 0 {
			c.end, c.lastRead = c.end+n, n
			c.dog.touch()
			return nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		c.readArmed = 0
		if c.readBy != 0 && Now() >= c.readBy {
			return ErrSilent
		}
		if err := c.check(); err != nil {
			return err
		}
	}
}

// Glance buffers what arrives within limit, unless something is buffered already.
func (c *Conn) Glance(limit time.Duration) {
	if len(c.Buffered()) == 0 {
		c.readBy = Now().Add(limit)
		_ = c.Fill() // a later read finds a failure again
		c.readBy = 0
	}
}

func (c *Conn) moveInput(to []byte) {
	from := c.in
	if c.start > 0 || len(to) != len(from) {
		c.end, c.start, c.in = copy(to, c.Buffered()), 0, to
	}
	if len(from) > len(to) {
		largeBuffers.Put((*[largeBuffer]byte)(from))
	}
}

// Trim gives large buffers back. Nothing may be reading or writing.
func (c *Conn) Trim() {
	c.DropSpentTape()
	if len(c.in) > smallBuffer && len(c.Buffered()) < smallBuffer {
		c.moveInput(c.small[:])
	}
	if c.outLarge != nil {
		largeBuffers.Put(c.outLarge)
	}
	if c.out, c.outLarge = c.out[:0], nil; cap(c.out) > smallBuffer {
		c.out = nil
	}
}
