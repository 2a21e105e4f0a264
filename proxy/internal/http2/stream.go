package http2

import (
	"net"
	"time"

	"golang.org/x/net/http2"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// Stream is one exchange. A Server's is a message.ResponseWriter, and a Client's a message.Upstream.
// Either is also the message.Body of what it receives, and after an upgrade a message.Tunnel.
//
// A Stream that has ended cleanly is used again, with its buffers and its timer. The other ends are:
//
//	          sends a reset   cancels the handler   for
//	stop      no              no                    the part that the rest share
//	fail      no              yes                   the peer's reset, or the connection's end
//	reject    yes             yes                   the peer's fault
//	reset     yes             no                    this side's choice, as by Abort
type Stream struct {
	// readable and writable get a token when a wait should look again. Spare tokens do no harm.
	readable, writable chan struct{}
	timer              *time.Timer
	// armed is when timer fires. It is left to fire early rather than moved for each wait.
	armed socket.Instant

	// handler and next are a server's. next gets a token with each request after the first.
	handler Handler
	next    chan struct{}

	req      message.Request
	resp     message.Response
	trailers message.Message
	received receiveBuffer

	streamState
}

// streamState is what a Stream forgets between exchanges. The connection's lock guards it.
type streamState struct {
	conn  *conn
	id    uint32
	watch socket.Watch
	// open is set while the connection has the stream in its table.
	open   bool
	tunnel bool
	// err fails writes, and reads once what has arrived is used up.
	err error

	lane             *lane
	sendWindow, sent int64
	// responded is set once a server's handler has given its final response.
	responded, sendEnded bool
	// isWaiter is set while the stream is among its lane's waiters, and small if it needs no turn there.
	isWaiter, small bool

	window                     receiveWindow
	headReceived, receiveEnded bool
	// expected is how much of a sized body has yet to arrive, or message.Unsized.
	expected    int64
	interrupted bool

	// flushesAtEnd is set if a server's handler is about to return, and the response is to be sent then.
	// The client's next request so finds the app's connection back in its pool.
	flushesAtEnd bool
	// headErr is the codec's verdict on a server's request.
	headErr error
	// These are a client's. interims are the responses before the final one that are still to be read.
	client                      *Client
	interims                    []*message.Response
	forHead, repeatable, reused bool
}

func newStream() *Stream {
	s := &Stream{readable: make(chan struct{}, 1), writable: make(chan struct{}, 1)}
	s.timer = time.AfterFunc(socket.NoLimit, s.wake)
	return s
}

func (s *Stream) wake() {
	tasks.Signal(s.readable)
	tasks.Signal(s.writable)
}

// SetWatch says what bounds the stream's waits. Nothing may be waiting.
func (s *Stream) SetWatch(watch socket.Watch) { s.watch = watch }

func (s *Stream) openLocked(id uint32) {
	c := s.conn
	s.id = id
	s.open = true
	s.lane = c.lanes[0]
	s.sendWindow = c.peerWindow
	s.window.size = c.opts.Window
	s.window.left = c.opts.Window
	c.streams[id] = s
	c.lastID = id
}

// waitLocked gives the lock up until signal has a token, unless the stream's watch ends the wait.
func (s *Stream) waitLocked(signal <-chan struct{}) error {
	now := socket.Now()
	due := s.watch.FirstCheck()
	if due <= now {
		if err := s.watch.Check(); err != nil {
			return err
		}
		due = s.watch.NextCheck()
	}
	if s.armed <= now || due < s.armed {
		s.armed = due
		s.timer.Reset(due.Sub(now))
	}
	s.conn.mu.Unlock()
	<-signal
	s.conn.mu.Lock()
	return nil
}

// removeLocked takes the stream out of its connection's table.
func (s *Stream) removeLocked() {
	if !s.open {
		return
	}
	c := s.conn
	s.open = false
	delete(c.streams, s.id)
	if len(c.streams) == 0 {
		c.idleSince = socket.Now()
		c.closeIfDrainedLocked()
	}
}

// stopLocked ends the stream with err, and sends nothing.
func (s *Stream) stopLocked(err error) {
	if s.err == nil {
		s.err = err
	}
	s.wake()
	s.removeLocked()
}

// failLocked is stopLocked for a failure that the stream's handler has not caused.
func (s *Stream) failLocked(err error) {
	if s.handler != nil {
		s.conn.cancelled = append(s.conn.cancelled, s.handler)
	}
	s.stopLocked(err)
}

// rejectLocked resets a stream on which the peer has broken the protocol.
func (s *Stream) rejectLocked(code http2.ErrCode, fault message.Malformed) error {
	s.conn.queueResetLocked(s.lane, s.id, code)
	s.failLocked(fault)
	return s.conn.guard.spendReset(s)
}

func (c *conn) queueResetLocked(on *lane, id uint32, code http2.ErrCode) {
	c.lastReset = max(c.lastReset, id)
	_ = on.framer.WriteRSTStream(id, code)
	on.flushLocked(nil)
}

// resetLocked is this side giving the stream up.
func (s *Stream) resetLocked(code http2.ErrCode, err error) {
	if s.open {
		s.conn.queueResetLocked(s.lane, s.id, code)
	}
	s.stopLocked(err)
}

// Abort resets the stream.
func (s *Stream) Abort() {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.abortLocked()
}

func (s *Stream) abortLocked() {
	code := http2.ErrCodeCancel
	if s.conn.server != nil {
		code = http2.ErrCodeInternal
	}
	s.resetLocked(code, net.ErrClosed)
	s.err = net.ErrClosed
}

// Close is Abort, except that a tunnel's peer sees an end, after all that was written.
func (s *Stream) Close() {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	if s.tunnel && s.open && !s.sendEnded {
		s.queueDataLocked(nil, true)
	}
	if s.tunnel {
		s.resetLocked(http2.ErrCodeNo, net.ErrClosed)
	}
	s.abortLocked()
}

// recycleLocked forgets an exchange that is over, and reports whether the Stream may serve another.
// One that has failed may not, since a late Cancel or Abort would hit that other.
func (s *Stream) recycleLocked() bool {
	s.received.free()
	s.window.free()
	if s.err != nil {
		s.timer.Stop()
		return false
	}
	s.req.Reset()
	s.resp.Reset()
	s.trailers.Reset()
	s.streamState = streamState{}
	return true
}
