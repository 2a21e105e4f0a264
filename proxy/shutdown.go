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

const (
	// BriefRequest is how long the requests that are open after Linger get. Visitors are kept out for no longer than that.
	BriefRequest = 3 * time.Second
	// lingerQuiet is how soon all the open requests must end for Linger to take the proxy as quiet.
	lingerQuiet = 100 * time.Millisecond
)

// Linger serves on as usual until no slow request is open, so that a Shutdown which follows has little
// to wait for. When ctx ends it cuts off all but the brief requests, and reports false.
func (p *Proxy) Linger(ctx context.Context) (clean bool) {
	began := socket.Now()
	for round := began; ; round = socket.Now() {
		for p.eachRequestBefore(round, func(*exchange) {}) > 0 {
			if !tasks.Pause(ctx, lingerQuiet/10) {
				p.eachRequestBefore(max(began, socket.Now().Add(-BriefRequest)), (*exchange).cutForShutdown)
				return false
			}
		}
		if socket.Now().Sub(round) < lingerQuiet || ctx.Err() != nil {
			return true
		}
	}
}

// eachRequestBefore calls visit for the open requests that began before a time, and counts them.
func (p *Proxy) eachRequestBefore(limit socket.Instant, visit func(*exchange)) (count int) {
	for _, d := range p.allDownstreams() {
		d.activity.eachRequest(func(x *exchange) {
			if x.open.began <= limit && x.open.appName != "" { // a detour has no app, and lasts as long as its link
				count++
				visit(x)
			}
		})
	}
	return count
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
