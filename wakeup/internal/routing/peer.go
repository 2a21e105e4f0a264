package routing

import (
	"context"
	"math"
	"net/netip"
	"sync/atomic"
	"time"
)

// Peer is another host, at one address. The router replaces it when the host moves, and when
// gossip declares the host dead or alive again.
type Peer struct {
	Name string
	Addr netip.AddrPort

	router    *Router
	region    *region
	health    health
	roundTrip atomic.Int64
	// announced is set once RouterOptions.OnPeer has been told. The router's lock guards it.
	announced bool

	ctx    context.Context // ends when the peer is replaced
	cancel context.CancelFunc
}

// OnClose has f called when the peer is replaced.
func (p *Peer) OnClose(f func()) { context.AfterFunc(p.ctx, f) }

// RoundTrip returns the latest measurement, or a generous guess.
func (p *Peer) RoundTrip() time.Duration { return min(time.Duration(p.roundTrip.Load()), time.Second) }

// SetLost is how the proxy's monitor says that it cannot get a request to the host, or can again.
func (p *Peer) SetLost(lost bool) {
	if lost {
		p.health.downUntil.Store(untilFurtherNotice)
	} else {
		p.health.downUntil.Store(0)
	}
}

// Suspect is how the proxy's monitor says that the host has begun to miss heartbeats. It does not wait.
func (p *Peer) Suspect() {
	if p.router != nil {
		p.router.tasks.Go(func() { p.router.alertWarmStandbys(p) })
	}
}

// Lost returns what SetLost was last told.
func (p *Peer) Lost() bool { return p.health.downUntil.Load() == untilFurtherNotice }

const (
	// downTime is how long a host counts as down after a failed dial.
	downTime = time.Second
	// untilFurtherNotice is the downUntil of a host that the monitor has lost.
	untilFurtherNotice = math.MaxInt64
)

// health is an edge's one record of whether a host can be reached. A host that is down is
// a request's last resort, and its primaries' standbys become candidates.
type health struct {
	// alive is gossip's verdict, which takes seconds. It never changes within a Peer.
	alive bool
	// downUntil, in Unix nanoseconds, is the edge's own verdict, which takes milliseconds:
	//
	//	             a dial fails               the monitor loses the host
	//	up ─────────────────────► down for downTime ─────────────────► lost
	//	 ▲ ◄──── time passes ───────────┘                                │
	//	 └───────────────── the monitor reaches the host ────────────────┘
	downUntil atomic.Int64
}

func (h *health) down(now time.Time) bool { return !h.alive || now.UnixNano() < h.downUntil.Load() }

// dialFailed leaves a lost host lost. If it races with another verdict, that one stands.
func (h *health) dialFailed(now time.Time) {
	if old := h.downUntil.Load(); old != untilFurtherNotice {
		h.downUntil.CompareAndSwap(old, now.Add(downTime).UnixNano())
	}
}
