// Package upstream keeps connections to a machine, or to a host, for reuse.
package upstream

import (
	"net"
	"slices"
	"sync"
	"time"

	"rouse/proxy/internal/wire"
)

const maxIdle = 1024

// Lifetimes says how long idle connections are good for.
type Lifetimes struct {
	// A connection that is idle for longer than Trusted could be closed by the
	// other end just as a request is sent.
	Trusted time.Duration
	Idle    time.Duration
}

// Conn is a connection that a Pool can keep.
type Conn struct {
	*wire.Conn
	// Reused is set if the connection has carried an earlier request.
	Reused bool
	// Pool is set for a link, so that a host's links can be found while in use.
	Pool *Pool
	// Detour is set for a link that passes through another node, and Way tells links
	// from before a change of route.
	Way       uint64
	Detour    bool
	idleSince wire.Instant
}

// NewConn wraps socket.
func NewConn(socket net.Conn) *Conn { return &Conn{Conn: wire.NewConn(socket)} }

// Send sends the whole of a request that is queued.
func (c *Conn) Send() error {
	if c.Reused {
		return c.Ask()
	}
	return c.Flush() // the other end may have spoken first
}

// Pool is safe for concurrent use.
type Pool struct {
	lifetimes Lifetimes

	mu     sync.Mutex // guards the rest
	idle   []*Conn    // oldest first
	expiry *time.Timer
	closed bool
}

// NewPool returns an empty pool.
func NewPool(lifetimes Lifetimes) *Pool { return &Pool{lifetimes: lifetimes} }

// Get returns an idle connection, or nil. A request that cannot be sent
// twice gets only a connection that is all but certain to be open.
func (p *Pool) Get(repeatable bool) *Conn {
	for c := p.pop(); c != nil; c = p.pop() {
		// Stray bytes from the app would be taken for this request's response.
		if (repeatable || wire.Now().Sub(c.idleSince) < p.lifetimes.Trusted) && !c.Spoiled() {
			return c
		}
		// Not kept: an app that serves one connection at a time would wait on it.
		c.Close()
	}
	return nil
}

func (p *Pool) pop() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	c := p.idle[last]
	p.idle[last], p.idle = nil, p.idle[:last]
	return c
}

// Put takes back a connection whose last exchange ended cleanly.
func (p *Pool) Put(c *Conn) {
	c.Trim()
	c.Watch(nil, nil)
	c.Reused, c.idleSince = true, wire.Now()
	p.mu.Lock()
	keep := !p.closed && len(p.idle) < maxIdle
	if keep {
		p.idle = append(p.idle, c)
		if p.expiry == nil {
			p.expiry = time.AfterFunc(p.lifetimes.Idle/4, p.expire)
		}
	}
	p.mu.Unlock()
	if !keep {
		c.Close()
	}
}

func (p *Pool) expire() {
	oldest := wire.Now().Add(-p.lifetimes.Idle * 3 / 4)
	var expired []*Conn
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(c *Conn) bool {
		if c.idleSince < oldest {
			expired = append(expired, c)
		}
		return c.idleSince < oldest
	})
	if len(p.idle) > 0 {
		p.expiry.Reset(p.lifetimes.Idle / 4)
	} else {
		p.expiry = nil
	}
	p.mu.Unlock()
	closeAll(expired)
}

// Flush closes the idle connections.
func (p *Pool) Flush() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	closeAll(idle)
}

// Close closes the idle connections, and from now on those that are put back.
func (p *Pool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	if p.expiry != nil {
		p.expiry.Stop()
	}
	p.mu.Unlock()
	closeAll(idle)
}

func closeAll(conns []*Conn) {
	for _, c := range conns {
		c.Close()
	}
}
