package proxy

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"rouse/internal/peer"
	"rouse/internal/tasks"
	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

const (
	// spareLinks are kept open to each host that has machines, so that a wake
	// there costs no handshake.
	spareLinks = 2
	// linkIdleTime is well below linkTimeout, so only an edge closes an idle link.
	linkIdleTime = time.Minute
	linkTimeout  = 5 * time.Minute
	// spareDialLimit is for the links that no request waits for.
	spareDialLimit = 5 * time.Second
	// maxLosses is how often a safe request is sent again after losing its host.
	maxLosses = 2
)

// KeepLinks opens links to a host ahead of its requests, until it is replaced.
func (p *Proxy) KeepLinks(host *wakeup.Peer) {
	s := p.sentryOf(host)
	p.spawn(func() {
		s.pool.KeepSpares(p.ctx, spareLinks, func() (*upstream.Conn, error) { return s.dial(spareDialLimit) })
	})
}

// spawn runs task in a goroutine that Shutdown waits for, unless that is ending.
func (p *Proxy) spawn(task func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.serving.Go(task)
	}
}

// dial gives up early if the host is found lost meanwhile.
func (s *sentry) dial(limit time.Duration) (*upstream.Conn, error) {
	dials := s.dials.Load()
	via := s.via.Load()
	ctx, cancel := context.WithTimeout(dials, limit)
	defer cancel()
	socket, err := s.connect(ctx, via)
	if err != nil {
		return nil, err
	}
	link := upstream.NewConn(socket)
	link.Pool, link.Way, link.Detour = s.pool, dials.way, via != nil
	return link, nil
}

func (s *sentry) idleLink() *upstream.Conn {
	link := s.pool.Get(true)
	for ; link != nil && link.Way != s.dials.Load().way; link = s.pool.Get(true) {
		link.Close()
	}
	return link
}

// throughHost takes a request to another host's gate. A host that may have
// passed it on and then is lost counts as a refusal only if it is repeatable.
func (p *Proxy) throughHost(r *route, c *client, step wakeup.Step, losses *int) (err error) {
	s := p.sentryOf(step.Peer)
	s.enter()
	defer s.leave()
	for link := s.idleLink(); ; link = nil {
		if link == nil {
			if link, err = s.dial(step.DialLimit); err != nil {
				return s.explainDial(r.app, step, err)
			}
		}
		reused := link.Reused
		err = c.use(s.pool, link, func() (bool, error) {
			reusable, err := c.relay(link, r, step)
			return reusable && link.Way == s.dials.Load().way, err
		})
		if !errors.Is(err, errNoAnswer) {
			return err
		}
		if *losses++; !c.repeatable() || *losses > maxLosses {
			return hostLost
		}
		if !reused || step.Peer.Lost() { // otherwise an old link may have died by itself
			return wakeup.Unreachable(r.app)
		}
	}
}

func (s *sentry) explainDial(app string, step wakeup.Step, err error) error {
	p := s.proxy
	if p.ctx.Err() != nil {
		return p.ctx.Err()
	}
	if peer.OutOfSockets(err) {
		return overloaded(err)
	}
	p.opts.Logger.Debug("a host took no connection", "app", app, "host", s.host.Name, "error", err)
	// One visitor's haste must not turn the others away from a host.
	if timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded); !errors.Is(err, context.Canceled) && (!step.Hasty || !timedOut) {
		tasks.Signal(s.alarm)
	}
	return wakeup.Unreachable(app)
}

// ServeEdges accepts other nodes' links in the background, until Shutdown.
func (p *Proxy) ServeEdges(listener net.Listener) { p.serve(listener, fixed(&entrance{edges: true})) }
