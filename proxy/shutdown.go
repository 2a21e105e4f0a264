package proxy

import (
	"context"
	"maps"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/socket"
)

// drainTick is how long an idle client gets to send another request during a shutdown. The
// response to that request tells the client that the connection will close.
const drainTick = 100 * time.Millisecond

// handoverIdle replaces drainTick in an upgrade, where nobody waits for this process. A request that
// is on its way as its connection closes is lost, and few clients that have paused this long are about to send one.
const handoverIdle = 3 * time.Second

// BriefRequest is how long the requests that are open after Linger should need.
const BriefRequest = time.Second

// Linger serves on as usual until only brief requests are open, so that a Shutdown which follows keeps
// visitors out for only a moment. When ctx ends it cuts the long requests off, and reports false.
func (p *Proxy) Linger(ctx context.Context) (clean bool) {
	began := socket.Now()
	eachLongRequest := func(visit func(*exchange)) {
		recent := max(began, socket.Now().Add(-BriefRequest))
		for _, d := range p.allDownstreams() {
			d.activity.eachRequest(func(x *exchange) {
				if x.open.began <= recent && x.open.appName != "" { // a detour has no app, and lasts as long as its link
					visit(x)
				}
			})
		}
	}
	for {
		open := 0
		eachLongRequest(func(*exchange) { open++ })
		if open == 0 {
			return true
		}
		if !tasks.Pause(ctx, drainTick/5) {
			eachLongRequest(func(x *exchange) { x.cutForShutdown() })
			return false
		}
	}
}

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
