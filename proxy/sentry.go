package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"rouse/internal/machine"
	"rouse/internal/peer"
	"rouse/internal/tasks"
	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

const (
	// After suspectBeats missed heartbeats, and those of a round trip, a host gets
	// no more requests, and those that are safe to repeat go elsewhere. The rest
	// cannot, so they wait for giveUpAfter in case it was only a pause.
	suspectBeats = 5
	giveUpAfter  = 3 * time.Second
	// lingerBeats keeps heartbeats going between the requests of light traffic.
	lingerBeats = 40
	// unheardBeats is how often a host that has answered no heartbeat is dialed.
	unheardBeats = 20
	// recheckInterval is how often a lost host is tried again.
	recheckInterval = 250 * time.Millisecond
)

// sentry is the edge's own watch on one host. Gossip takes seconds to declare a
// death, and it takes a few heartbeats. They are sent only while there is traffic.
type sentry struct {
	proxy *Proxy
	host  *wakeup.Peer
	pool  *upstream.Pool

	requests atomic.Int64 // on their way to the host, or there
	resting  atomic.Bool
	rouse    chan struct{} // gets a token with a request while resting
	alarm    chan struct{} // gets a token with a failed dial
	// via, if set, is a node that reaches the host when this one does not.
	via      atomic.Pointer[peer.Target]
	replaced bool // is set once watch has looked into that
	// dials bounds those under way, and ends whenever the way to the host changes.
	dials atomic.Pointer[dials]
}

type dials struct {
	context.Context
	end context.CancelFunc
	// way counts the changes. A link of an earlier way is not used again.
	way uint64
}

// reroute drops the links and the dials that went the old way.
func (s *sentry) reroute(via *peer.Target, lost bool) {
	next := &dials{way: s.dials.Load().way + 1}
	next.Context, next.end = context.WithCancel(s.proxy.ctx)
	s.via.Store(via)
	s.host.SetLost(lost)
	s.dials.Swap(next).end()
	s.pool.Flush()
}

func newSentry(p *Proxy, host *wakeup.Peer) *sentry {
	s := &sentry{
		proxy: p, host: host, pool: upstream.NewPool(upstream.Lifetimes{Trusted: linkIdleTime, Idle: linkIdleTime}),
		rouse: make(chan struct{}, 1), alarm: make(chan struct{}, 1),
	}
	s.dials.Store(&dials{Context: p.ctx, end: func() {}})
	return s
}

// sentryOf starts the watch on a host, if there is none yet.
func (p *Proxy) sentryOf(host *wakeup.Peer) *sentry {
	if s, ok := p.sentries.Load(host); ok {
		return s.(*sentry)
	}
	fresh := newSentry(p, host)
	if s, raced := p.sentries.LoadOrStore(host, fresh); raced {
		return s.(*sentry)
	}
	ctx, cancel := context.WithCancel(p.ctx)
	context.AfterFunc(ctx, fresh.pool.Close)
	host.OnClose(func() {
		p.sentries.Delete(host)
		cancel()
	})
	p.spawn(func() { fresh.watch(ctx) })
	return fresh
}

func (s *sentry) enter() {
	if s.requests.Add(1); s.resting.Load() {
		tasks.Signal(s.rouse)
	}
}

func (s *sentry) leave() { s.requests.Add(-1) }

func (s *sentry) target() peer.Target { return peer.Target{Name: s.host.Name, Addr: s.host.Addr} }

// watch goes on after the host is replaced, for as long as requests are still on it.
func (s *sentry) watch(current context.Context) {
	opts := &s.proxy.opts
	pulse, err := opts.Key.NewPulse(opts.Bind, s.target())
	if err != nil {
		opts.Logger.Error("no heartbeats can be sent to a host", "host", s.host.Name, "error", err)
		return
	}
	defer pulse.Close()
	for s.awaitTrouble(current, pulse) {
		s.handleLoss(current, pulse)
		pulse.Forget()
	}
}

// awaitTrouble reports false when the watch is over.
func (s *sentry) awaitTrouble(current context.Context, pulse *peer.Pulse) bool {
	ticker := time.NewTicker(peer.BeatInterval)
	defer ticker.Stop()
	for quiet := 0; current.Err() == nil || s.requests.Load() > 0; quiet++ {
		if s.requests.Load() > 0 {
			quiet = 0
		}
		if quiet > lingerBeats {
			s.rest(current)
			quiet = 0
		}
		if s.seemsSilent(pulse) {
			return true
		}
		if current.Err() != nil && !s.replaced { // gossip may have given it up
			s.replaced = true
			return true
		}
		select {
		case <-ticker.C:
		case <-s.alarm:
			return true
		case <-s.proxy.ctx.Done():
			return false
		}
	}
	return false
}

// seemsSilent sends a heartbeat. A host that has answered none may be behind a
// firewall that drops them, so it is asked for a connection now and then.
func (s *sentry) seemsSilent(pulse *peer.Pulse) bool {
	beyond := pulse.Beat() - suspectBeats - peer.BeatsIn(s.host.RoundTrip())
	if beyond < 0 || pulse.Heard() {
		return beyond >= 0
	}
	return beyond%unheardBeats == 0 && s.try(s.proxy.ctx, nil) == machine.Silent
}

func (s *sentry) rest(current context.Context) {
	s.resting.Store(true)
	defer s.resting.Store(false)
	if s.requests.Load() == 0 {
		select {
		case <-s.rouse:
		case <-current.Done():
		}
	}
}
