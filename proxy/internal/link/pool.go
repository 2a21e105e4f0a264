package link

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
	"rouse/proxy/internal/upstream"
)

const (
	// DialLimit is for a dial that no request's own limit ends.
	DialLimit = 10 * time.Second
	// busyLinkStreams is how many streams a link has before requests prefer another.
	busyLinkStreams = 32
	// upgradeCheck is how often a host that has only serial links is asked again for a multiplexed one.
	upgradeCheck = 5 * time.Second
)

// linkPool holds the links to a host that take one route: directly, or through one other node.
type linkPool struct {
	host *Host
	// via, if set, is a node that reaches the host when this one does not.
	via *peer.Target
	// ctx bounds the dials, and ends with close.
	ctx    context.Context
	cancel context.CancelFunc

	// links is replaced, and never modified.
	links atomic.Pointer[[]*multiplexedLink]
	// serialOnly is set if the host has refused a multiplexed link, and taken a serial one.
	serialOnly atomic.Bool
	idle       *upstream.Pool

	mu sync.Mutex // guards the rest, and changes to links
	// last is the latest dial, which all that need a link meanwhile share.
	last *dial
}

type multiplexedLink struct {
	*http2.Client
	openedAt socket.Instant
}

type dial struct {
	began time.Time
	done  chan struct{} // closed once err is set
	err   error
}

func newLinkPool(h *Host, via *peer.Target) *linkPool {
	p := &linkPool{host: h, via: via, idle: upstream.NewPool(upstream.PoolOptions{SafeIdle: serialIdleTime, MaxAge: serialIdleTime})}
	p.ctx, p.cancel = context.WithCancel(h.opts.Dials)
	p.links.Store(new([]*multiplexedLink))
	return p
}

func (p *linkPool) close() {
	p.cancel()
	p.idle.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, link := range *p.links.Load() {
		link.Drain()
	}
}

func (p *linkPool) open(req *message.Request, constraints upstream.Constraints, limit time.Duration) (message.Upstream, error) {
	// On a stream, nothing would mark where an upgrade's body ends and its tunnel begins.
	if req.Upgrade && req.Length != 0 && !constraints.Raw {
		return p.openSerial(constraints, limit)
	}
	if constraints.Fresh { // what has ended one old link without a word may have ended them all
		p.drop(func(link *multiplexedLink) bool { return link.openedAt < constraints.Arrived })
	}
	if stream := p.openStream(!constraints.Fresh, constraints); stream != nil {
		return stream, nil
	}
	if p.serialOnly.Load() {
		p.startDial(upgradeCheck)
		return p.openSerial(constraints, limit)
	}
	if d := p.dialIfNoLink(); d != nil {
		if err := p.await(d, limit); err != nil {
			return nil, err
		}
	}
	if stream := p.openStream(false, constraints); stream != nil {
		return stream, nil
	}
	if p.serialOnly.Load() {
		return p.openSerial(constraints, limit)
	}
	return nil, errors.Join(io.ErrUnexpectedEOF, p.ctx.Err())
}

// openStream returns nil if there is no link. It fills one link before it uses the next, since
// streams on one link share their writes.
func (p *linkPool) openStream(reused bool, constraints upstream.Constraints) *http2.Stream {
	for {
		links := *p.links.Load()
		if len(links) == 0 {
			return nil
		}
		best := links[0]
		for _, other := range links[1:] {
			if best.Load() >= busyLinkStreams && other.Load() < best.Load() {
				best = other
			}
		}
		if best.Load() >= busyLinkStreams && len(links) < p.host.maxLinks {
			p.startDial(keepInterval)
		}
		if stream := best.Open(reused, constraints.Memory); stream != nil {
			return stream
		}
		p.drop(func(link *multiplexedLink) bool { return link == best })
	}
}

// drop makes some links take no more requests, and close after their last.
func (p *linkPool) drop(which func(*multiplexedLink) bool) {
	p.changeLinks(func(links []*multiplexedLink) []*multiplexedLink {
		return slices.DeleteFunc(links, func(link *multiplexedLink) bool {
			if !which(link) {
				return false
			}
			link.Drain()
			return true
		})
	})
}

// changeLinks replaces the list of links with what change makes of a copy.
func (p *linkPool) changeLinks(change func([]*multiplexedLink) []*multiplexedLink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	links := change(slices.Clone(*p.links.Load()))
	p.links.Store(&links)
}

// replenish dials what the next request would otherwise wait for.
func (p *linkPool) replenish() {
	switch {
	case slices.ContainsFunc(*p.links.Load(), (*multiplexedLink).Usable):
	case p.serialOnly.Load():
		p.startDial(upgradeCheck)
		p.keepSerialSpares()
	default:
		p.dialIfNoLink()
	}
}

// dialIfNoLink returns the dial to wait for, or nil if one has added a link since the caller looked.
func (p *linkPool) dialIfNoLink() *dial {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.ContainsFunc(*p.links.Load(), (*multiplexedLink).Usable) {
		return nil
	}
	return p.startDialLocked(0)
}

// startDial begins a dial, unless one is under way or has begun within pause.
func (p *linkPool) startDial(pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startDialLocked(pause)
}

// startDialLocked returns the dial that it has begun, or found.
func (p *linkPool) startDialLocked(pause time.Duration) *dial {
	if last := p.last; last != nil && (!tasks.Over(last.done) || time.Since(last.began) < pause) {
		return last
	}
	d := &dial{began: time.Now(), done: make(chan struct{})}
	p.last = d
	p.host.opts.Owner.Go(func() { // if the owner is closing, ctx has ended
		defer close(d.done)
		d.err = p.dial()
	})
	return d
}

func (p *linkPool) await(d *dial, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(p.ctx, limit)
	defer cancel()
	select {
	case <-d.done:
		return d.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// dial adds a multiplexed link. A host of release 1.0.0 closes the connection at that greeting,
// and so does one that is going down, which a serial link then tells apart.
func (p *linkPool) dial() error {
	ctx, cancel := context.WithTimeout(p.ctx, DialLimit)
	defer cancel()
	link, err := p.dialMultiplexed(ctx)
	if err == nil {
		p.add(link)
		return nil
	}
	if peer.ReachOf(err) != cluster.Refused || p.serialOnly.Load() {
		return err
	}
	spare, err := p.dialSerial(DialLimit)
	if err == nil {
		spare.Release(true)
		p.serialOnly.Store(true)
	}
	return err
}

func (p *linkPool) add(link *http2.Client) {
	p.host.track(link, p)
	p.changeLinks(func(links []*multiplexedLink) []*multiplexedLink {
		return append(slices.DeleteFunc(links, func(old *multiplexedLink) bool { return !old.Usable() }), &multiplexedLink{link, socket.Now()})
	})
	p.serialOnly.Store(false)
	if p.ctx.Err() != nil {
		link.Drain()
	}
}
