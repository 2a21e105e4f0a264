// Package socket is the proxy's buffered connection, with or without TLS. An IdleTimer that
// all sides of an exchange share bounds its waits.
package socket

import (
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
	// MaxPiece is the most that can be buffered or queued in one piece, with room for framing.
	MaxPiece = 64 << 10

	smallBuffer = 4 << 10
	largeBuffer = MaxPiece + smallBuffer
)

// A connection borrows large buffers only while it moves a lot.
var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// ErrInterrupted is returned by reads between Interrupt and Resume.
var ErrInterrupted = errors.New("interrupted")

// Conn is a buffered connection. One goroutine may read while another writes.
type Conn struct {
	socket net.Conn
	raw    syscall.RawConn // nil if the socket has no descriptor
	rawIO  *rawIO          // nil unless it is TCP, on Linux
	// plain is direct or else the socket. input is plain or else secure, which is TLS on it.
	plain   io.ReadWriter
	input   io.Reader
	secure  *tls.Conn
	records *recordLayer
	// hangUp is the poll events which mean that the peer has left.
	hangUp int16
	watch  Watch

	small       []byte // made at the first read
	in          []byte // small, or a large buffer; in[start:end] is unread
	start, end  int
	lastRead    int
	readBy      Instant // if not zero, a deadline that progress does not extend
	readArmed   Instant
	interrupted atomic.Bool

	out        []byte
	outLarge   *[largeBuffer]byte
	writeArmed Instant
	ackLimit   time.Duration
}

// NewConn wraps socket. Until SetWatch, only a close ends its waits.
func NewConn(socket net.Conn) *Conn {
	c := &Conn{socket: socket, plain: socket, hangUp: pollHangUp}
	if sc, ok := socket.(syscall.Conn); ok {
		c.raw, _ = sc.SyscallConn() // without it, hang-ups are seen only by reading
	}
	c.rawIO = newRawIO(socket, c.raw)
	if c.rawIO != nil {
		c.plain = c.rawIO
	}
	c.input = c.plain
	return c
}

// SetWatch says what bounds the connection's waits. Nothing may be waiting.
func (c *Conn) SetWatch(watch Watch) { c.watch = watch }

// Close closes the socket. Any goroutine may call it.
func (c *Conn) Close() { _ = c.socket.Close() }

// CloseAfter sends a few last bytes in clear, and closes. Nothing else may be writing, but for another CloseAfter.
func (c *Conn) CloseAfter(last []byte) {
	if c.socket.SetWriteDeadline(time.Now().Add(100*time.Millisecond)) == nil {
		_, _ = c.socket.Write(last)
	}
	c.Close()
}

// Abort closes the socket so that the peer sees a reset and not an end. Any goroutine may call it.
func (c *Conn) Abort() {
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
}

// Resume undoes Interrupt. No read may be under way.
func (c *Conn) Resume() {
	c.interrupted.Store(false)
	c.readArmed = 0
}

// Buffered returns the bytes that were received and not consumed. They stay
// valid, even once consumed, until the next Fill or Trim.
func (c *Conn) Buffered() []byte { return c.in[c.start:c.end] }

// Discard consumes n buffered bytes.
func (c *Conn) Discard(n int) { c.start += n }

// SetReadLimit has reads fail with ErrIdleTimeout after limit, counted from the last
// progress so far, however many bytes trickle in. ClearReadLimit undoes it.
func (c *Conn) SetReadLimit(limit time.Duration) { c.readBy = c.watch.Timer.LastActive().Add(limit) }

// ClearReadLimit undoes SetReadLimit.
func (c *Conn) ClearReadLimit() { c.readBy = 0 }

// Fill waits for more bytes.
func (c *Conn) Fill() error {
	c.makeRoom()
	for due := c.watch.FirstCheck(); ; due = c.watch.NextCheck() {
		if c.readBy != 0 {
			due = min(due, c.readBy)
		}
		if err := arm(&c.readArmed, due, c.socket.SetReadDeadline); err != nil {
			return err
		}
		if c.interrupted.Load() { // after arming, which could undo an Interrupt
			return ErrInterrupted
		}
		n, err := c.input.Read(c.in[c.end:])
		if n > 0 {
			c.end += n
			c.lastRead = n
			c.watch.Touch()
			return nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		c.readArmed = 0
		if c.readBy != 0 && Now() >= c.readBy {
			return ErrIdleTimeout
		}
		if err := c.watch.Check(); err != nil {
			return err
		}
	}
}

// Peek buffers what arrives within limit, unless something is buffered already.
func (c *Conn) Peek(limit time.Duration) {
	if len(c.Buffered()) == 0 {
		c.readBy = Now().Add(limit)
		_ = c.Fill() // a later read finds a failure again
		c.readBy = 0
	}
}

// UseSmallReads saves memory on a TLS connection that may idle for long. crypto/tls keeps
// the rest of a record, so small reads cost no system call. It must come before any read.
func (c *Conn) UseSmallReads() {
	const size = 512
	if c.secure != nil && c.small == nil {
		c.small = make([]byte, size)
	}
}

func (c *Conn) makeRoom() {
	if c.small == nil {
		c.small = make([]byte, smallBuffer)
	}
	switch unread := c.end - c.start; {
	case c.end == len(c.small) && len(c.in) == len(c.small):
		c.moveInput(largeBuffers.Get().(*[largeBuffer]byte)[:])
	case unread == 0 && c.lastRead < smallBuffer:
		c.moveInput(c.small)
	default:
		c.moveInput(c.in)
	}
}

func (c *Conn) moveInput(to []byte) {
	from := c.in
	if c.start > 0 || len(to) != len(from) {
		c.end = copy(to, c.Buffered())
		c.start = 0
		c.in = to
	}
	if len(from) > len(to) {
		largeBuffers.Put((*[largeBuffer]byte)(from))
	}
}

// Trim gives large buffers back. Nothing may be reading or writing.
func (c *Conn) Trim() {
	if len(c.in) > len(c.small) && len(c.Buffered()) < len(c.small) {
		c.moveInput(c.small)
	}
	if c.outLarge != nil {
		largeBuffers.Put(c.outLarge)
		c.outLarge = nil
	}
	c.out = c.out[:0]
	if cap(c.out) > smallBuffer {
		c.out = nil
	}
}
