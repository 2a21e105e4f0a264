package link

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

// keepInterval is how soon a link that has closed is replaced, if no request does that sooner.
const keepInterval = time.Second

// Options is what an edge's Hosts share.
type Options struct {
	Key  *peer.Key
	Bind netip.AddrPort
	// Witnesses asks other nodes to reach a host, and names one that did.
	Witnesses func(ctx context.Context, host string) (cluster.Reachability, peer.Target)
	// Dials ends the dials, and the requests' waits for them. Owner runs the links, which end with it.
	Dials   context.Context
	Owner   *tasks.Group
	OnPanic func(value string)
	Logger  *slog.Logger
}

// Host is an edge's links to one other host, and its monitor of that host. It is safe for concurrent use.
type Host struct {
	opts *Options
	peer *wakeup.Peer
	// maxLinks is how many links may share heavy traffic, so that their locks and readers use several cores.
	maxLinks int
	// pool is replaced whenever the way to the host changes.
	pool atomic.Pointer[linkPool]

	requests      atomic.Int64 // on their way to the host, or there
	monitorPaused atomic.Bool
	traffic       chan struct{} // gets a token with a request while the monitor sends no heartbeats
	dialFailed    chan struct{} // gets a token with a failed dial

	// mu guards the links that may have requests on them, each with its pool.
	mu          sync.Mutex
	multiplexed map[*http2.Client]*linkPool
	serial      map[*serialLink]*linkPool
}

// NewHost returns a Host with no links. The caller must call Monitor, or else Close.
func NewHost(opts *Options, host *wakeup.Peer) *Host {
	h := &Host{
		opts:        opts,
		peer:        host,
		maxLinks:    min(runtime.GOMAXPROCS(0), 4),
		traffic:     make(chan struct{}, 1),
		dialFailed:  make(chan struct{}, 1),
		multiplexed: map[*http2.Client]*linkPool{},
		serial:      map[*serialLink]*linkPool{},
	}
	h.pool.Store(newLinkPool(h, nil))
	return h
}

// Close closes each link once its last request is over, and lets no other be dialled.
func (h *Host) Close() { h.pool.Load().close() }

// Enter counts a request as on its way to the host, until Leave.
func (h *Host) Enter() {
	h.requests.Add(1)
	if h.monitorPaused.Load() {
		tasks.Signal(h.traffic)
	}
}

// Leave ends what Enter began.
func (h *Host) Leave() { h.requests.Add(-1) }

// Open returns an upstream for one request, for which Enter has been called. It waits only if there
// is no link, and then for no longer than the step allows.
func (h *Host) Open(req *message.Request, constraints upstream.Constraints, step *wakeup.Step) (message.Upstream, error) {
	up, err := h.pool.Load().open(req, constraints, step.DialLimit)
	if err == nil || errors.Is(err, context.Canceled) || peer.OutOfSockets(err) {
		return up, err
	}
	// A dial that one request's short budget cut off must not count against the host.
	if timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded); !step.Hasty || !timedOut {
		tasks.Signal(h.dialFailed)
	}
	return nil, err
}

// KeepOpen keeps a link open until ctx ends, so that no request waits for one.
func (h *Host) KeepOpen(ctx context.Context) {
	for open := true; open; open = tasks.Pause(ctx, keepInterval) {
		h.pool.Load().replenish()
	}
}

// reroute replaces the pool, and drops the links and dials that took the old route.
func (h *Host) reroute(via *peer.Target, lost bool) {
	next := newLinkPool(h, via)
	old := h.pool.Swap(next)
	h.peer.SetLost(lost)
	old.close()
	if !lost {
		next.startDial(0)
	}
}

func (h *Host) target() peer.Target { return peer.Target{Name: h.peer.Name, Addr: h.peer.Addr} }

// connect returns a connection that has proved the key, made directly or through via.
func (h *Host) connect(ctx context.Context, via *peer.Target, version peer.LinkVersion) (net.Conn, error) {
	if via != nil {
		return h.dialDetour(ctx, *via, version)
	}
	return h.opts.Key.DialLink(ctx, h.opts.Bind, h.target(), version)
}

func (h *Host) track(link *http2.Client, on *linkPool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.multiplexed, func(old *http2.Client, _ *linkPool) bool { return old.Closed() })
	h.multiplexed[link] = on
}

// hasLinks reports whether a pool has a link that may have requests on it.
func (h *Host) hasLinks(on *linkPool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for link, pool := range h.multiplexed {
		if pool == on && !link.Closed() {
			return true
		}
	}
	return slices.Contains(slices.Collect(maps.Values(h.serial)), on)
}

// failRequests ends the requests on some pools' links as if the host had left: all, or only those that may be sent again.
func (h *Host) failRequests(all bool, on func(*linkPool) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for link, pool := range h.multiplexed {
		if on(pool) {
			link.FailStreams(all)
		}
	}
	for link, pool := range h.serial {
		if on(pool) && (all || link.repeatable.Load()) {
			link.failRequest()
		}
	}
}
