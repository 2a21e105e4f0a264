package proxy

import (
	"net"
	"sync"
	"time"

	"rouse/proxy/internal/h2"
	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

// pools holds the connections to each service of an app's machines on this host.
type pools struct {
	byBackend sync.Map // *wakeup.Backend to *pool
}

// pool is the way to one service, for one spell of its machine's readiness.
type pool struct {
	idle *upstream.Pool
	h2   *h2.Backend // if the service wants it
	addr string
	vm   bool
}

// machineLifetimes are below the keep-alive timeouts of any app, and of most.
var machineLifetimes = upstream.Lifetimes{Trusted: 50 * time.Millisecond, Idle: 4 * time.Second}

// of returns a backend's pool, which lasts as long as its endpoint.
func (p *pools) of(at *wakeup.Endpoint, to *wakeup.Backend) *pool {
	if known, ok := p.byBackend.Load(to); ok {
		return known.(*pool)
	}
	fresh := &pool{idle: upstream.NewPool(machineLifetimes), addr: to.Addr, vm: at.VM}
	if to.H2 {
		fresh.h2 = h2.NewBackend(to.Addr, fresh.dial)
	}
	if known, raced := p.byBackend.LoadOrStore(to, fresh); raced {
		return known.(*pool)
	}
	at.OnClose(func() {
		p.byBackend.Delete(to)
		fresh.close()
	})
	return fresh
}

func (p *pools) close() {
	for _, known := range p.byBackend.Range {
		known.(*pool).close()
	}
}

func (p *pool) dial() (net.Conn, error) { return upstream.Dial(p.addr, p.vm) }

// connect returns a connection for a client's request, which is an idle one only if
// that is allowed. HTTP/2 has no upgrades, so those try HTTP/1.1.
func (p *pool) connect(c *client, allowIdle bool) (*upstream.Conn, error) {
	if p.h2 != nil && !c.door.Raw && !c.req.Upgrade {
		socket, reused, err := p.h2.Open()
		if err != nil {
			return nil, err
		}
		conn := upstream.NewConn(socket)
		conn.Reused = reused && allowIdle
		return conn, nil
	}
	if allowIdle && !c.door.Raw {
		if conn := p.idle.Get(c.repeatable()); conn != nil {
			return conn, nil
		}
	}
	socket, err := p.dial()
	if err != nil {
		return nil, err
	}
	return upstream.NewConn(socket), nil
}

func (p *pool) close() {
	if p.idle.Close(); p.h2 != nil {
		p.h2.Close()
	}
}
