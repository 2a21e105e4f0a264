package proxy

import (
	"context"
	"maps"
	"slices"
	"time"
)

// drainTick is how long an idle client gets to send another request during a shutdown. The
// response to that request tells the client that the connection will close.
const drainTick = 100 * time.Millisecond

// Shutdown stops accepting, and lets requests finish, held ones too, until ctx ends. Then it
// refuses the requests that are still held, and cuts the rest off. It returns when every
// connection is closed, and reports whether all requests finished.
func (p *Proxy) Shutdown(ctx context.Context) (clean bool) {
	p.Withdraw()
	p.closeListeners()
	for p.slots.used.Load() > 0 && ctx.Err() == nil {
		for _, d := range p.allDownstreams() {
			d.closeIfStillIdle()
		}
		p.awaitNoClients(drainTick)
	}
	clean = p.slots.used.Load() == 0

	p.cancel()
	p.awaitNoClients(drainTick) // for the refusals to be written
	for _, d := range p.allDownstreams() {
		d.abort()
	}
	p.background.Close()
	p.serving.Wait()
	p.services.Close()
	return clean
}

func (p *Proxy) closeListeners() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining.Store(true)
	p.stopAccepting()
	for from := range p.listeners {
		from.Close()
	}
}

func (p *Proxy) allDownstreams() []*downstream {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.downstreams))
}

func (p *Proxy) awaitNoClients(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for p.slots.used.Load() > 0 && time.Now().Before(deadline) {
		time.Sleep(limit / 20)
	}
}
