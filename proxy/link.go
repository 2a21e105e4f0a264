package proxy

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"rouse/internal/peer"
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
	silentAfter    = 2 * time.Second
	// maxLosses is how often a safe request is sent again after losing its host.
	maxLosses = 2
)

// KeepLinks opens links to a host ahead of its requests, until it is replaced.
func (p *Proxy) KeepLinks(host *wakeup.Peer) {
	pool := p.linksTo(host)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.serving.Go(func() {
			ctx, replaced := context.WithCancel(p.ctx)
			host.OnClose(replaced)
			pool.KeepSpares(ctx, spareLinks, func() (*upstream.Conn, error) { return p.dialLink(ctx, host, pool, spareDialLimit) })
			p.cutIfSilent(host, pool)
		})
	}
}

// cutIfSilent ends the requests on a host that gossip has given up, if it does not
// answer here either. One that refuses a connection may be finishing its requests.
func (p *Proxy) cutIfSilent(host *wakeup.Peer, pool *upstream.Pool) {
	link, err := p.dialLink(p.ctx, host, pool, silentAfter)
	if err == nil {
		link.Close()
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, syscall.EHOSTUNREACH) {
		for _, c := range p.allClients() {
			if link := c.upstream.Load(); link != nil && link.Pool == pool {
				link.CloseRead()
			}
		}
	}
}

func (p *Proxy) linksTo(host *wakeup.Peer) *upstream.Pool {
	return p.links.of(host, upstream.Lifetimes{Trusted: linkIdleTime, Idle: linkIdleTime})
}

func (p *Proxy) dialLink(ctx context.Context, host *wakeup.Peer, pool *upstream.Pool, limit time.Duration) (*upstream.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	socket, err := peer.Dialer(p.opts.Bind).DialContext(ctx, "tcp", peer.RequestPort.Of(host.Addr).String())
	if err != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	keep := context.AfterFunc(ctx, func() { socket.Close() })
	if err := p.opts.Key.Greet(socket, host.Name); !keep() || err != nil {
		socket.Close()
		return nil, errors.Join(err, ctx.Err())
	}
	link := upstream.NewConn(socket)
	link.Pool = pool
	return link, nil
}

// throughHost takes an exchange to another host's gate. A host that may have
// passed it on and then is lost counts as a refusal only if it is repeatable.
func (p *Proxy) throughHost(r *route, x exchange, step wakeup.Step, losses *int) (err error) {
	pool := p.linksTo(step.Peer)
	for link := pool.Get(true); ; link = nil {
		if link == nil {
			if link, err = p.dialLink(p.ctx, step.Peer, pool, step.DialLimit); err != nil {
				return p.explainLink(r, step.Peer, err)
			}
		}
		reused := link.Reused
		err = use(pool, link, func() (bool, error) { return x.relay(link, r.app, step) })
		if !errors.Is(err, errNoAnswer) {
			return err
		}
		if *losses++; !x.repeatable() || *losses > maxLosses {
			return hostLost
		}
		if !reused { // an old link may have died by itself
			return wakeup.Unreachable(r.app)
		}
	}
}

func (p *Proxy) explainLink(r *route, host *wakeup.Peer, err error) error {
	if p.ctx.Err() != nil {
		return p.ctx.Err()
	}
	if outOfSockets(err) {
		return overloaded(err)
	}
	p.opts.Logger.Debug("a host took no connection", "app", r.app, "host", host.Name, "error", err)
	return wakeup.Unreachable(r.app)
}

// ServeEdges accepts other nodes' links in the background, until Shutdown.
func (p *Proxy) ServeEdges(listener net.Listener) { p.serve(listener, true) }
