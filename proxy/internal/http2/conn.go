// Package http2 is HTTP/2 for a proxy: a Server for visitors and a Client for apps. The link between
// two nodes uses the same streams, frames and flow control, with a Codec of its own and a second socket.
//
// A connection has one lock. A goroutine reads each socket and never waits for a stream. Streams
// queue their frames, and another goroutine writes all that has gathered, so no handler waits in a
// system call and concurrent streams share writes.
package http2

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

const (
	// lingerTime is how long a closing connection waits for its peer to close too.
	lingerTime = time.Second
	// A connection that has served busyCount streams or writes keeps their goroutines parked for the
	// next ones, which saves growing new stacks. Every parkTime it ends the goroutines that are parked.
	busyCount = 8
	parkTime  = time.Second

	// The protocol's own defaults.
	defaultWindow = 65535
	defaultFrame  = 16 << 10
)

// Codec turns heads and trailers into header blocks, and back. It is called with the connection's
// lock held. Heads are decoded in the order in which they were encoded, but on a link trailers may
// not be. Decoding fails with a message.Malformed or message.ErrHeadTooLarge if the fault is one
// stream's, and with any other error if it is the connection's.
type Codec interface {
	AppendRequest(block []byte, req *message.Request) []byte
	AppendResponse(block []byte, resp *message.Response) []byte
	AppendTrailers(block []byte, trailers []message.Field) []byte
	// ended is set if nothing follows the head on its stream.
	DecodeRequest(block []byte, req *message.Request, ended bool) error
	DecodeResponse(block []byte, resp *message.Response, ended bool) error
	DecodeTrailers(block []byte, trailers *message.Message) error
	// SetTableSize takes the peer's SETTINGS_HEADER_TABLE_SIZE.
	SetTableSize(size uint32)
	// Trim gives up the memory that an idle connection can do without.
	Trim()
}

// Options are what a Server and a Client share.
type Options struct {
	// Codec is for this connection alone. It is HPACK by default.
	Codec Codec
	// Window is how much a stream may receive before it is read, at first. It is at least 65,535.
	Window int
	// PingAfter, unless it is zero, is how long the peer may send nothing before it is pinged,
	// and then how long it has to answer.
	PingAfter time.Duration
	// BetweenNodes is set for a link, whose peer may send large frames and any number of control frames.
	BetweenNodes bool
	// OnPanic, if set, is told of a panic in one of the connection's goroutines, which closes the connection.
	OnPanic func(value string)
}

// conn is what a Server and a Client share.
//
//	open ──► draining: opens no streams ──► closing: no streams, last frames, half-close ──► closed
//
// A fault goes to closing at once. Whoever may have failed a stream releases the lock with unlock.
type conn struct {
	opts Options
	// lanes has the main socket, and on a link a second for bulk.
	lanes []*lane
	// server is nil on a client, and guard is nil on all but a visitor's connection.
	server *Server
	guard  *floodGuard
	// work owns the goroutines that read, write and serve.
	work sync.WaitGroup

	mu sync.Mutex // guards the rest, the lanes, the streams and the codec
	// streams has those that are open in either direction.
	streams map[uint32]*Stream
	// unsent counts a client's streams that have no id yet.
	unsent int
	// lastID is the highest stream that was opened, and lastServed the highest that a server took.
	// lastReset is the highest that this side has reset: its peer may not know yet.
	lastID, lastServed, lastReset uint32

	// The peer's settings. Its first SETTINGS frame sets gotSettings, and closes the channel that Connect waits on.
	peerWindow    int64
	peerFrame     int
	peerStreams   int
	peerHeadSize  int64
	gotSettings   bool
	firstSettings chan struct{}
	// sendWindow is the connection's, and received counts towards this side's next update of the peer's.
	sendWindow int64
	received   int

	draining, closing bool
	// refusing is set once no head can reach the peer any more, not even of a stream that Open has returned.
	refusing bool
	cause    error
	// deliverBy is how long the last frames may take, either way, on a connection that ends without a fault.
	deliverBy socket.Instant
	readers   int
	// mainRead is signalled when the main lane reaches a barrier, or ends.
	mainRead sync.Cond
	// cancelled has the handlers that unlock is to cancel.
	cancelled []Handler

	idleSince     socket.Instant
	timer, expiry *time.Timer
	// unparking is set while timer is due to end the parked goroutines.
	unparking bool
}

func (c *conn) init(opts Options, sockets []*socket.Conn) {
	if opts.Codec == nil {
		opts.Codec = newHPACK()
	}
	c.opts = opts
	c.opts.Window = max(opts.Window, defaultWindow)
	c.streams = map[uint32]*Stream{}
	c.peerWindow = defaultWindow
	c.sendWindow = defaultWindow
	c.peerFrame = defaultFrame
	c.peerStreams = maxStreamID
	c.peerHeadSize = math.MaxInt64
	c.mainRead.L = &c.mu
	c.idleSince = socket.Now()
	c.deliverBy = c.idleSince
	c.readers = len(sockets)
	for _, s := range sockets {
		c.lanes = append(c.lanes, newLane(c, s))
	}
}

// sendSettingsLocked queues this side's first frames.
func (c *conn) sendSettingsLocked(settings ...http2.Setting) {
	settings = append(settings, http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(c.opts.Window)})
	if c.opts.BetweenNodes {
		settings = append(settings, http2.Setting{ID: http2.SettingMaxFrameSize, Val: largeFrame})
	}
	main := c.lanes[0]
	_ = main.framer.WriteSettings(settings...) // a lane's queue takes every write
	_ = main.framer.WriteWindowUpdate(0, connWindow-defaultWindow)
	main.flushLocked(nil)
	c.timer = time.AfterFunc(c.untilDeadlineLocked(socket.Now()), c.tick)
}

// run returns when the connection is closed and its goroutines have ended.
func (c *conn) run() {
	defer c.work.Wait()
	defer c.finish()
	var others sync.WaitGroup
	for _, l := range c.lanes[1:] {
		others.Go(l.readLoop)
	}
	c.lanes[0].readLoop()
	others.Wait()
}

func (c *conn) finish() {
	c.mu.Lock()
	c.closeLocked(io.ErrUnexpectedEOF)
	c.timer.Stop()
	c.expiry.Stop()
	c.unlock()
	c.Abort()
}

// unlock releases the lock, and then cancels the handlers whose streams failed while it was held.
func (c *conn) unlock() {
	cancelled := c.cancelled
	c.cancelled = nil
	c.mu.Unlock()
	for _, handler := range cancelled {
		handler.Cancel()
	}
}

// Abort closes the sockets at once, which fails every stream.
func (c *conn) Abort() {
	for _, l := range c.lanes {
		l.socket.Close()
	}
}

// Drain has the connection take no new streams, and close after the last that it has.
func (c *conn) Drain() {
	c.mu.Lock()
	defer c.unlock()
	c.drainLocked()
}

func (c *conn) drainLocked() {
	if c.draining || c.closing {
		return
	}
	c.draining = true
	if c.server != nil {
		c.goAwayLocked(http2.ErrCodeNo)
	}
	c.closeIfDrainedLocked()
}

func (c *conn) closeIfDrainedLocked() {
	if c.draining && len(c.streams) == 0 && c.unsent == 0 {
		c.closeGracefullyLocked(nil)
	}
}

// closeGracefullyLocked is for a connection whose streams have all ended. Their last frames may
// still be on the way to a slow peer.
func (c *conn) closeGracefullyLocked(cause error) {
	if !c.closing {
		c.deliverBy = socket.Now().Add(c.opts.PingAfter)
		c.closeLocked(cause)
	}
}

func (c *conn) goAwayLocked(code http2.ErrCode) {
	_ = c.lanes[0].framer.WriteGoAway(c.lastServed, code, nil)
	c.lanes[0].flushLocked(nil)
}

// closeLocked fails the streams that are left, and has each lane send its last frames.
func (c *conn) closeLocked(cause error) {
	if c.closing {
		return
	}
	c.closing = true
	c.cause = cause
	for _, s := range c.streams {
		s.failLocked(io.ErrUnexpectedEOF)
	}
	for _, l := range c.lanes {
		l.wakeAllLocked()
		l.startWriterLocked()
	}
	c.unparkLocked()
	c.mainRead.Broadcast()
	c.expireLocked()
}

// expireLocked has the connection refuse new streams, and gives it lingerTime to end by itself.
func (c *conn) expireLocked() {
	c.refusing = true
	if c.expiry == nil {
		c.expiry = time.AfterFunc(lingerTime, c.expire)
	}
}

func (c *conn) expire() {
	c.mu.Lock()
	delivering := c.readers > 0 && socket.Now() < c.deliverBy && slices.ContainsFunc(c.lanes, (*lane).deliveringLocked)
	if delivering {
		c.expiry.Reset(lingerTime)
	}
	c.unlock()
	if !delivering {
		c.Abort()
	}
}

// recoverPanic is deferred by each of the connection's goroutines.
func (c *conn) recoverPanic() {
	if c.opts.OnPanic == nil {
		return
	}
	if value := recover(); value != nil {
		c.opts.OnPanic(fmt.Sprint(value))
		c.Abort()
	}
}

// parkedLocked is called after a goroutine has parked, and schedules the end of parked goroutines.
func (c *conn) parkedLocked() {
	if !c.unparking {
		c.unparking = true
		c.timer.Reset(min(parkTime, c.untilDeadlineLocked(socket.Now())))
	}
}

func (c *conn) unparkLocked() {
	c.unparking = false
	for _, l := range c.lanes {
		l.unparkLocked()
	}
	if c.server != nil {
		c.server.unparkLocked()
	}
}

var errUnansweredPing = errors.New("the peer has not answered a ping")

// tick enforces the connection's own deadlines. Streams have theirs.
func (c *conn) tick() {
	defer c.recoverPanic()
	c.mu.Lock()
	defer c.unlock()
	if c.closing {
		return
	}
	now := socket.Now()
	c.unparkLocked()
	if due, cause := c.idleDeadlineLocked(now); now >= due {
		c.goAwayLocked(http2.ErrCodeNo)
		c.closeGracefullyLocked(cause)
		return
	}
	for _, l := range c.lanes {
		if !l.keepAliveLocked(now) {
			c.closeLocked(errUnansweredPing)
			return
		}
	}
	c.timer.Reset(c.untilDeadlineLocked(now))
}

// idleDeadlineLocked returns the earliest that the connection could have been idle for too long.
func (c *conn) idleDeadlineLocked(now socket.Instant) (socket.Instant, error) {
	switch {
	case c.server == nil || c.server.config.IdleTimeout == 0:
		return now.Add(socket.NoLimit), nil
	case c.lastID == 0:
		return c.idleSince.Add(c.server.config.HeadTimeout), ErrNoRequest
	case len(c.streams) > 0:
		return now.Add(c.server.config.IdleTimeout), nil
	}
	return c.idleSince.Add(c.server.config.IdleTimeout), nil
}

func (c *conn) untilDeadlineLocked(now socket.Instant) time.Duration {
	due, _ := c.idleDeadlineLocked(now)
	if c.opts.PingAfter > 0 {
		for _, l := range c.lanes {
			due = min(due, max(l.lastFrameAt, l.pingedAt).Add(c.opts.PingAfter))
		}
	}
	return due.Sub(now)
}
