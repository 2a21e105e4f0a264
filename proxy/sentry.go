package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/machine"
	"rouse/internal/peer"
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
	via atomic.Pointer[peer.Target]
	// dials bounds those under way, and ends whenever the way to the host changes.
	dials atomic.Pointer[dials]
}

type dials struct {
	context.Context
	end context.CancelFunc
}

// reroute drops the links and the dials that went the old way.
func (s *sentry) reroute(via *peer.Target, lost bool) {
	next := &dials{}
	next.Context, next.end = context.WithCancel(s.proxy.ctx)
	s.via.Store(via)
	s.host.SetLost(lost)
	s.dials.Swap(next).end()
	s.pool.Flush()
}

func (p *Proxy) sentryOf(host *wakeup.Peer) *sentry {
	if s, ok := p.sentries.Load(host); ok {
		return s.(*sentry)
	}
	fresh := &sentry{
		proxy: p, host: host, pool: upstream.NewPool(upstream.Lifetimes{Trusted: linkIdleTime, Idle: linkIdleTime}),
		rouse: make(chan struct{}, 1), alarm: make(chan struct{}, 1),
	}
	fresh.dials.Store(&dials{p.ctx, func() {}})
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

func notify(token chan<- struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}

func (s *sentry) enter() {
	if s.requests.Add(1); s.resting.Load() {
		notify(s.rouse)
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

// awaitTrouble reports false when the watch is over. Missed heartbeats count only
// once one has been answered, since a firewall may drop them all.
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
		// Nothing else takes from Answered, so it holds a token from the first answer on.
		if pulse.Beat() >= suspectBeats+peer.BeatsIn(s.host.RoundTrip()) && len(pulse.Answered) > 0 {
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

// handleLoss returns when the host takes a connection from this node again.
func (s *sentry) handleLoss(current context.Context, pulse *peer.Pulse) {
	p, lostAt, silent := s.proxy, time.Now(), pulse.Missed() >= suspectBeats
	s.reroute(nil, true)
	if silent {
		p.opts.Logger.Warn("a host has missed its heartbeats", "host", s.host.Name)
		s.cut(func(c *client) bool { return c.resendable.Load() }, false)
	}
	ctx, cancel := context.WithCancel(p.ctx)
	var searching sync.WaitGroup
	searching.Go(func() { s.searchDetour(ctx) })
	for ; ctx.Err() == nil && (current.Err() == nil || s.requests.Load() > 0) && !s.answers(ctx); sleep(ctx, recheckInterval) {
		// One that answers heartbeats and takes no connection is finishing its requests.
		if pulse.Beat() < suspectBeats {
			lostAt = time.Now()
		} else if time.Since(lostAt) >= giveUpAfter {
			s.cut(func(*client) bool { return true }, false)
		}
	}
	cancel()
	searching.Wait()
	s.reroute(nil, false)
	select {
	case <-s.alarm: // from before its return
	default:
	}
}

func (s *sentry) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, recheckInterval+3*s.host.RoundTrip())
	defer cancel()
	conn, err := s.proxy.opts.Key.DialLink(ctx, s.proxy.opts.Bind, s.target())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// searchDetour keeps via set while a witness reaches the host. It asks often only
// while requests depend on the answer.
func (s *sentry) searchDetour(ctx context.Context) {
	for pause := recheckInterval; ctx.Err() == nil; sleep(ctx, pause) {
		reach, witness := s.proxy.opts.Witnesses(ctx, s.host.Name)
		switch old := s.via.Load(); {
		case ctx.Err() != nil:
		case reach == machine.Reached && (old == nil || *old != witness && !s.passes(ctx, *old)):
			s.proxy.opts.Logger.Warn("a host is reached only through another node", "host", s.host.Name, "via", witness.Name)
			pause = recheckInterval
			s.reroute(&witness, false)
		case reach == machine.Reached:
		case old != nil && s.passes(ctx, *old):
		case old != nil:
			s.reroute(nil, true)
			s.cut(func(*client) bool { return true }, true)
		default:
			pause = min(2*pause, 4*time.Second)
		}
	}
}

// passes reports whether a detour still works, whatever other witnesses say.
func (s *sentry) passes(ctx context.Context, via peer.Target) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second+6*s.host.RoundTrip())
	defer cancel()
	conn, err := s.proxy.dialDetour(ctx, via, s.target())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// cut ends some of the requests on the host's direct links, or on its detours, as
// if it had closed them.
func (s *sentry) cut(which func(*client) bool, detours bool) {
	for _, c := range s.proxy.allClients() {
		if link := c.upstream.Load(); link != nil && link.Pool == s.pool && link.Detour == detours && which(c) {
			link.CloseRead()
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
