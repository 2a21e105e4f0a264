// Package upstream keeps connections to one machine for reuse.
package upstream

import (
	"slices"
	"sync"
	"time"

	"rouse/proxy/internal/wire"
)

const (
	// trustedIdle is shorter than any app's keep-alive timeout. A connection
	// idle for longer could be closed just as a request is sent.
	trustedIdle = 50 * time.Millisecond
	// maxIdleTime is below the keep-alive timeouts of most servers.
	maxIdleTime = 4 * time.Second
	maxIdle     = 1024
)

// Conn is a connection to a machine.
type Conn struct {
	*wire.Conn
	// Reused is set if the connection has carried an earlier request.
	Reused    bool
	idleSince wire.Instant
}

// Pool is safe for concurrent use.
type Pool struct {
	addr string

	mu     sync.Mutex // guards the rest
	idle   []*Conn    // oldest first
	expiry *time.Timer
	closed bool
}

// NewPool returns an empty pool of connections to addr.
func NewPool(addr string) *Pool { return &Pool{addr: addr} }

// Get returns an idle connection or a new one. A request that cannot be sent
// twice gets only a connection that is all but certain to be open.
func (p *Pool) Get(repeatable bool) (*Conn, error) {
	for c := p.pop(); c != nil; c = p.pop() {
		// Stray bytes from the app would be taken for this request's response.
		if (repeatable || wire.Now().Sub(c.idleSince) < trustedIdle) && !c.Spoiled() {
			return c, nil
		}
		// Not kept: an app that serves one connection at a time would wait on it.
		c.Close()
	}
	return p.Dial()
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
			p.expiry = time.AfterFunc(maxIdleTime/4, p.expire)
		}
	}
	p.mu.Unlock()
	if !keep {
		c.Close()
	}
}

func (p *Pool) expire() {
	oldest := wire.Now().Add(-maxIdleTime * 3 / 4)
	var expired []*Conn
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(c *Conn) bool {
		if c.idleSince < oldest {
			expired = append(expired, c)
		}
		return c.idleSince < oldest
	})
	if len(p.idle) > 0 {
		p.expiry.Reset(maxIdleTime / 4)
	} else {
		p.expiry = nil
	}
	p.mu.Unlock()
	closeAll(expired)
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
