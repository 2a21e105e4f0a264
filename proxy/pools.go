package proxy

import (
	"sync"
	"time"

	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

// pools holds the idle connections to each of an app's machines on this host.
type pools struct {
	byEndpoint sync.Map // *wakeup.Endpoint to *upstream.Pool
}

// machineLifetimes are below the keep-alive timeouts of any app, and of most.
var machineLifetimes = upstream.Lifetimes{Trusted: 50 * time.Millisecond, Idle: 4 * time.Second}

// of returns an endpoint's pool, which lasts as long as it does.
func (p *pools) of(to *wakeup.Endpoint) *upstream.Pool {
	if pool, ok := p.byEndpoint.Load(to); ok {
		return pool.(*upstream.Pool)
	}
	fresh := upstream.NewPool(machineLifetimes)
	if pool, raced := p.byEndpoint.LoadOrStore(to, fresh); raced {
		return pool.(*upstream.Pool)
	}
	to.OnClose(func() {
		p.byEndpoint.Delete(to)
		fresh.Close()
	})
	return fresh
}

func (p *pools) close() {
	for _, pool := range p.byEndpoint.Range {
		pool.(*upstream.Pool).Close()
	}
}
