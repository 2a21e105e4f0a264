package proxy

import (
	"context"
	"net"
	"sync"
	"time"

	"rouse/internal/machine"
	"rouse/internal/peer"
	"rouse/internal/tasks"
	"rouse/proxy/internal/upstream"
)

// handleLoss returns when the host takes a connection from this node again.
func (s *sentry) handleLoss(current context.Context, pulse *peer.Pulse) {
	p, heardAt := s.proxy, time.Now()
	s.reroute(nil, true)
	// While there is a detour, its links are searchDetour's to cut.
	exposed := func(link *upstream.Conn) bool { return !link.Detour || s.via.Load() == nil }
	if pulse.Heard() && pulse.Missed() >= suspectBeats {
		p.opts.Logger.Warn("a host has missed its heartbeats", "host", s.host.Name)
		s.cut(func(c *client, link *upstream.Conn) bool { return exposed(link) && c.resendable.Load() })
	}
	ctx, cancel := context.WithCancel(p.ctx)
	var searching sync.WaitGroup
	searching.Go(func() { s.searchDetour(ctx) })
	for ; ctx.Err() == nil && (current.Err() == nil || s.requests.Load() > 0); tasks.Pause(ctx, recheckInterval) {
		reach := s.try(ctx, nil)
		if reach == machine.Reached {
			break
		}
		// One that refuses connections, or answers heartbeats, may be finishing its requests.
		missed, unknown := pulse.Beat(), reach == machine.NotTried && !pulse.Heard()
		if unknown || reach == machine.Refused || pulse.Heard() && missed < suspectBeats {
			heardAt = time.Now()
		} else if time.Since(heardAt) >= giveUpAfter {
			s.cut(func(_ *client, link *upstream.Conn) bool { return exposed(link) })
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

// try makes a connection to the host, directly or through via. This node's own want of
// sockets says nothing of the host.
func (s *sentry) try(ctx context.Context, via *peer.Target) machine.Reach {
	limit := recheckInterval + 3*s.host.RoundTrip()
	if via != nil {
		limit = 4 * limit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := s.connect(ctx, via)
	if err == nil {
		conn.Close()
	} else if peer.OutOfSockets(err) {
		return machine.NotTried
	}
	return peer.ReachOf(err)
}

func (s *sentry) connect(ctx context.Context, via *peer.Target) (net.Conn, error) {
	if via != nil {
		return s.proxy.dialDetour(ctx, *via, s.target())
	}
	return s.proxy.opts.Key.DialLink(ctx, s.proxy.opts.Bind, s.target())
}

// searchDetour keeps via set while a witness reaches the host. It asks less and less
// often while none does.
func (s *sentry) searchDetour(ctx context.Context) {
	for pause := recheckInterval; ctx.Err() == nil; tasks.Pause(ctx, pause) {
		if old := s.via.Load(); old != nil {
			reach := s.try(ctx, old)
			if reach == machine.Reached || reach == machine.NotTried || ctx.Err() != nil {
				continue
			}
			if s.reroute(nil, true); reach == machine.Silent {
				s.cut(func(_ *client, link *upstream.Conn) bool { return link.Detour })
			}
		}
		if reach, witness := s.proxy.opts.Witnesses(ctx, s.host.Name); reach == machine.Reached && ctx.Err() == nil {
			s.proxy.opts.Logger.Warn("a host is reached only through another node", "host", s.host.Name, "via", witness.Name)
			s.reroute(&witness, false)
			pause = recheckInterval
		} else {
			pause = min(2*pause, 4*time.Second)
		}
	}
}

// cut ends some of the requests on the host's links, as if it had closed them.
func (s *sentry) cut(which func(*client, *upstream.Conn) bool) {
	for _, c := range s.proxy.allClients() {
		switch link := c.upstream.Load(); {
		case link == nil || link.Pool != s.pool || !which(c, link):
		case c.joined.Load():
			link.Reset()
		default:
			link.CloseRead()
		}
	}
}
