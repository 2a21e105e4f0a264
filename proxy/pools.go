package proxy

import (
	"sync"

	"rouse/proxy/internal/upstream"
)

// destination is a machine's endpoint or a host, for as long as it lasts.
type destination interface{ OnClose(func()) }

// pools holds the idle connections to each of some destinations.
type pools struct {
	byDestination sync.Map // destination to *upstream.Pool
}

// of returns a destination's pool, which lasts as long as it does.
func (p *pools) of(to destination, lifetimes upstream.Lifetimes) *upstream.Pool {
	if pool, ok := p.byDestination.Load(to); ok {
		return pool.(*upstream.Pool)
	}
	fresh := upstream.NewPool(lifetimes)
	if pool, raced := p.byDestination.LoadOrStore(to, fresh); raced {
		return pool.(*upstream.Pool)
	}
	to.OnClose(func() {
		p.byDestination.Delete(to)
		fresh.Close()
	})
	return fresh
}

func (p *pools) close() {
	for _, pool := range p.byDestination.Range {
		pool.(*upstream.Pool).Close()
	}
}
