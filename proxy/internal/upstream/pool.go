// Package upstream has the connections to a machine's services, and keeps them for reuse.
package upstream

import (
	"bytes"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/proxy/internal/http1"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

const (
	maxIdle = 1024
	// sweepInterval is how often a pool looks over its idle connections, while it has any.
	sweepInterval = time.Second
	// A connection that has been idle for spareAge is a spare: it is kept only within PoolOptions.Spares,
	// and while no new connection waits for the app.
	spareAge = 3 * time.Second
	// passOverGrace is how long an app has to answer a new connection while an idle one is left open.
	passOverGrace = 100 * time.Millisecond
)

// PoolOptions says how long idle connections are good for.
type PoolOptions struct {
	// SafeIdle is an idle time after which the other end certainly does not close a connection yet.
	// The pool learns a longer one from those that it finds open.
	SafeIdle time.Duration
	// MaxAge is the longest that a connection is idle.
	MaxAge time.Duration
	// Spares, if set, is how many more spares all the pools that share it may keep.
	Spares *atomic.Int64
}

// Pool keeps idle HTTP/1.1 connections until the other end closes them. It is safe for concurrent use.
type Pool struct {
	opts PoolOptions
	// unanswered counts the new connections that have yet to get a response.
	unanswered atomic.Int64

	mu   sync.Mutex // guards the rest, and the idle connections
	idle []*Conn    // oldest first
	// knownKeepAlive is the longest idle time after which a connection was still open, or the app's own timeout.
	knownKeepAlive time.Duration
	// passedOver counts the requests that have made a new connection beside an idle one, until grace fires.
	// closesOwed is how many connections that were in use then are to be closed when they come back.
	passedOver, closesOwed int
	grace                  *time.Timer
	// singleThreaded is set once the app has seemed to leave a new connection waiting for an idle one to close.
	singleThreaded bool
	sweeps         *time.Timer // nil while none is due
	closed         bool
}

// Conn is a message.Upstream that returns to its Pool.
type Conn struct {
	*http1.Client
	pool *Pool
	// used is set once the connection has been in the pool, and unanswered until its first response.
	used, unanswered bool

	// These are for an idle connection. checkAt is when a sweep next looks whether it is open.
	idleSince, checkAt socket.Instant
	spare              bool
}

// NewPool returns an empty pool.
func NewPool(opts PoolOptions) *Pool { return &Pool{opts: opts} }

// NewConn returns a new connection of the pool's, which needs Release.
func (p *Pool) NewConn(conn net.Conn) *Conn {
	p.unanswered.Add(1)
	return &Conn{Client: http1.NewClient(socket.NewConn(conn)), pool: p, unanswered: true}
}

// Reused implements message.Upstream.
func (c *Conn) Reused() bool { return c.used }

// ReadResponse implements message.Upstream.
func (c *Conn) ReadResponse() (*message.Response, error) {
	resp, err := c.Client.ReadResponse()
	if err == nil && c.unanswered {
		c.pool.readKeepAlive(resp.Value("keep-alive"))
	}
	c.markAnswered()
	return resp, err
}

// readKeepAlive reads an app's own keep-alive timeout from a field such as "timeout=5, max=100".
func (p *Pool) readKeepAlive(value []byte) {
	_, value, _ = bytes.Cut(value, []byte("timeout="))
	value, _, _ = bytes.Cut(value, []byte(","))
	if seconds := message.Decimal(message.Trim(value)); seconds > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.knownKeepAlive = max(p.knownKeepAlive, time.Duration(min(seconds, math.MaxInt32))*time.Second)
	}
}

func (c *Conn) markAnswered() {
	if c.unanswered {
		c.unanswered = false
		c.pool.unanswered.Add(-1)
	}
}

// Release implements message.Upstream.
func (c *Conn) Release(clean bool) {
	c.markAnswered()
	if !clean || !c.Recycle() || !c.pool.put(c) {
		c.Close()
	}
}

// Get returns an idle connection, or nil. A request that cannot be sent twice gets only one
// that the other end is all but certain not to be closing.
func (p *Pool) Get(repeatable bool) *Conn {
	for {
		c, safe := p.pop(repeatable)
		if c == nil {
			return nil
		}
		if safe && !c.Stale() {
			return c
		}
		c.Close()
		if !safe {
			return nil
		}
	}
}

// pop leaves a connection that is too old for the request in the pool, where it can prove a longer
// time, unless the app could be stuck on it.
func (p *Pool) pop(repeatable bool) (c *Conn, safe bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil, false
	}
	c = p.idle[last]
	safe = repeatable || socket.Now().Sub(c.idleSince) < max(p.opts.SafeIdle, p.knownKeepAlive/2) // apps check their timeouts only now and then
	if !safe && !p.singleThreaded {
		if p.passedOver == 0 {
			p.grace = time.AfterFunc(passOverGrace, p.endGrace)
		}
		p.passedOver++
		return nil, false
	}
	p.idle[last] = nil
	p.idle = p.idle[:last]
	p.unspareLocked(c)
	return c, safe
}

// endGrace closes a connection for each that was passed over, if new ones still wait for the app.
func (p *Pool) endGrace() {
	p.mu.Lock()
	p.closesOwed = min(p.passedOver, int(p.unanswered.Load()))
	p.passedOver = 0
	p.singleThreaded = p.singleThreaded || p.closesOwed > 0
	n := min(p.closesOwed, len(p.idle))
	unfit := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	p.closesOwed -= n
	for _, c := range unfit {
		p.unspareLocked(c)
	}
	p.mu.Unlock()
	closeAll(unfit)
}

func (p *Pool) put(c *Conn) (kept bool) {
	c.used = true
	c.idleSince = socket.Now()
	c.checkAt = c.idleSince.Add(sweepInterval / 2)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closesOwed > 0 {
		p.closesOwed--
		return false
	}
	if p.closed || len(p.idle) == maxIdle {
		return false
	}
	p.idle = append(p.idle, c)
	if p.sweeps == nil {
		p.sweeps = time.AfterFunc(sweepInterval, func() { p.sweep(socket.Now()) })
	}
	return true
}

// CountYounger returns how many connections have been idle for less than age.
func (p *Pool) CountYounger(age time.Duration) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := socket.Now()
	for n < len(p.idle) && now.Sub(p.idle[len(p.idle)-1-n].idleSince) < age {
		n++
	}
	return n
}

func (p *Pool) sweep(now socket.Instant) {
	var unfit []*Conn
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(c *Conn) bool {
		if p.keepsLocked(c, now) {
			return false
		}
		p.unspareLocked(c)
		unfit = append(unfit, c)
		return true
	})
	if len(p.idle) > 0 {
		p.sweeps.Reset(sweepInterval)
	} else {
		p.sweeps = nil
	}
	p.mu.Unlock()
	closeAll(unfit)
}

// keepsLocked reports whether a sweep keeps an idle connection. It checks a connection less often as it ages.
func (p *Pool) keepsLocked(c *Conn, now socket.Instant) bool {
	const longestPause = 16 * sweepInterval
	age := now.Sub(c.idleSince)
	if age >= p.opts.MaxAge || age >= spareAge && !p.keepsSpareLocked(c) {
		return false
	}
	if now < c.checkAt {
		return true
	}
	c.checkAt = now.Add(min(age/2, longestPause))
	if !c.Stale() {
		p.knownKeepAlive = max(p.knownKeepAlive, age)
		return true
	}
	if age <= p.knownKeepAlive {
		p.knownKeepAlive = 0
	}
	return false
}

// keepsSpareLocked gives spares up while a new connection waits for its first response: the app
// may have a thread for each connection, and all of them stuck on the idle ones.
func (p *Pool) keepsSpareLocked(c *Conn) bool {
	if p.opts.Spares == nil {
		return true
	}
	if !c.spare {
		c.spare = true
		if p.opts.Spares.Add(-1) < 0 {
			return false
		}
	}
	return p.unanswered.Load() == 0
}

func (p *Pool) unspareLocked(c *Conn) {
	if c.spare {
		c.spare = false
		p.opts.Spares.Add(1)
	}
}

// Close closes the idle connections, and from now on those that are released.
func (p *Pool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.closed = true
	for _, c := range idle {
		p.unspareLocked(c)
	}
	if p.sweeps != nil {
		p.sweeps.Stop()
	}
	if p.grace != nil {
		p.grace.Stop()
	}
	p.mu.Unlock()
	closeAll(idle)
}

func closeAll(conns []*Conn) {
	for _, c := range conns {
		c.Close()
	}
}
