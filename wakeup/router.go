package wakeup

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Cluster is what an edge asks of other nodes, apart from taking requests.
type Cluster interface {
	// Wake has a host's gate wake a machine as if a request had come, and returns
	// when that request would have been admitted, or the refusal.
	Wake(ctx context.Context, host string, n BackgroundWake) (*Refusal, error)
	// Grow has a machine placed in a region, unless that has more than the known
	// number by now. Either way, the view shows the region's machines when it
	// returns nil. It fails with ErrPrecondition at max_machines.
	Grow(ctx context.Context, app, region string, known int) error
}

// RouterOptions configures a Router.
type RouterOptions struct {
	// Name and Region are this node's.
	Name, Region string
	// OnRoute is told when an app gains its route, and with nil when it loses it.
	OnRoute func(app string, route *Route)
	// OnConfig, if set, is told when an app's newest config in the view changes, and with
	// nil when it has none.
	OnConfig func(app string, config *machine.Config)
	// OnPeer is told once of each live peer that requests may go to. None of the
	// three may block.
	OnPeer  func(*Peer)
	Cluster Cluster
	Logger  *slog.Logger
}

// Router keeps a Route for each app with a serving machine anywhere. It is fed
// by the view and by this node's gates, and requests never wait for it.
type Router struct {
	opts  RouterOptions
	tasks *tasks.Group
	ctx   context.Context

	mu      sync.Mutex // guards the rest, and the routes' inputs
	peers   map[string]*Peer
	regions map[string]*region
	routes  map[string]*Route
}

// Peer is a host at one address. It is replaced when it moves, dies or returns.
type Peer struct {
	Name string
	Addr netip.AddrPort

	region    *region
	alive     bool
	announced bool
	roundTrip atomic.Int64
	// downUntil, in Unix nanoseconds, follows a failed connection.
	downUntil atomic.Int64
	lost      atomic.Bool

	ctx    context.Context
	cancel context.CancelFunc
}

// OnClose has f called when the peer is replaced.
func (p *Peer) OnClose(f func()) { context.AfterFunc(p.ctx, f) }

// RoundTrip returns the latest measurement, or a generous guess.
func (p *Peer) RoundTrip() time.Duration { return min(time.Duration(p.roundTrip.Load()), time.Second) }

// SetLost takes the proxy's word on whether it can get a request to the peer.
func (p *Peer) SetLost(lost bool) {
	p.lost.Store(lost)
	if !lost {
		p.downUntil.Store(0)
	}
}

// Lost returns what SetLost was last told.
func (p *Peer) Lost() bool { return p.lost.Load() }

func (p *Peer) down(now time.Time) bool {
	return !p.alive || p.lost.Load() || now.UnixNano() < p.downUntil.Load()
}

type region struct {
	name string
	// distance is the shortest round trip to a live host there. It is negative
	// for the node's own region, which is always the nearest.
	distance atomic.Int64
	// hosts is the length of live, which the router's lock guards.
	hosts atomic.Int32
	live  []*Peer
}

// NewRouter returns a Router that knows only its own node.
func NewRouter(opts RouterOptions) *Router {
	r := &Router{opts: opts, peers: map[string]*Peer{}, regions: map[string]*region{}, routes: map[string]*Route{}}
	r.tasks, r.ctx = tasks.NewGroup()
	r.regionLocked(opts.Region).distance.Store(-1)
	return r
}

// Close ends the wakes and placements that go on in the background.
func (r *Router) Close() { r.tasks.Close() }

// Route returns an app's route, or nil.
func (r *Router) Route(app string) *Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.routes[app]
}

// SetGate takes this node's gate for an app, or nil when that goes.
func (r *Router) SetGate(app string, gate *Gate) {
	r.change(app, func(route *Route) { route.gate = gate })
}

// SetMachines takes all of an app's machines, oldest first.
func (r *Router) SetMachines(app string, machines []cluster.Listing) {
	r.change(app, func(route *Route) { route.listed = machines })
}

func Serving(machines []cluster.Listing) []cluster.Listing {
	return slices.DeleteFunc(slices.Clone(machines), func(m cluster.Listing) bool {
		return m.Config.Service() == nil || m.State == machine.Destroying
	})
}

func (r *Router) change(app string, change func(*Route)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	route, known := r.routes[app]
	if !known {
		route = &Route{router: r, app: app}
	}
	change(route)
	route.replanLocked()
	switch needed := route.gate != nil || len(Serving(route.listed)) > 0; {
	case needed && !known:
		r.routes[app] = route
		r.opts.OnRoute(app, route)
	case known && !needed:
		delete(r.routes, app)
		r.opts.OnRoute(app, nil)
	}
}

// SetPeers takes every node of the cluster.
func (r *Router) SetPeers(nodes []cluster.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.peers
	changed := map[string]bool{}
	r.peers = make(map[string]*Peer, len(nodes))
	for _, node := range nodes {
		p := old[node.Name]
		switch {
		case !node.Host:
			continue
		case p != nil && p.Addr == node.PrivateAddr() && p.alive == node.Alive && p.region.name == node.Region:
			delete(old, node.Name)
		default:
			p = &Peer{Name: node.Name, Addr: node.PrivateAddr(), region: r.regionLocked(node.Region), alive: node.Alive}
			changed[node.Name] = true
			p.ctx, p.cancel = context.WithCancel(context.Background())
		}
		p.roundTrip.Store(int64(node.RoundTrip))
		r.peers[node.Name] = p
	}
	for name := range old {
		changed[name] = true
	}
	r.replanForLocked(changed, r.regroupByRegionLocked())
	for _, p := range old {
		p.cancel()
	}
}

// regroupByRegionLocked reports whether a region has gained its first live host, or lost its last.
func (r *Router) regroupByRegionLocked() (flipped bool) {
	for _, region := range r.regions {
		region.live = region.live[:0]
	}
	for _, p := range r.peers {
		if p.alive {
			p.region.live = append(p.region.live, p)
		}
	}
	for _, region := range r.regions {
		had := region.hosts.Swap(int32(len(region.live)))
		flipped = flipped || (had == 0) != (len(region.live) == 0)
		r.updateDistanceLocked(region)
	}
	return flipped
}

// replanForLocked replans the apps with a machine on some hosts, or all.
func (r *Router) replanForLocked(hosts map[string]bool, all bool) {
	if len(hosts) == 0 {
		return
	}
	for _, route := range r.routes {
		if all || slices.ContainsFunc(route.listed, func(m cluster.Listing) bool { return hosts[m.Host] }) {
			route.replanLocked()
		}
	}
}

// Reaches reports whether a request could get to a host, which may be this node.
func (r *Router) Reaches(host string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.peers[host]
	return p != nil && p.alive && !p.Lost()
}

// SetRoundTrip takes a new measurement.
func (r *Router) SetRoundTrip(node string, roundTrip time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.peers[node]; p != nil {
		p.roundTrip.Store(int64(roundTrip))
		r.updateDistanceLocked(p.region)
	}
}

func (r *Router) regionLocked(name string) *region {
	if r.regions[name] == nil {
		r.regions[name] = &region{name: name}
		r.regions[name].distance.Store(int64(cluster.Unmeasured))
	}
	return r.regions[name]
}

func (r *Router) updateDistanceLocked(region *region) {
	distance := int64(cluster.Unmeasured)
	for _, p := range region.live {
		distance = min(distance, p.roundTrip.Load())
	}
	if region.name != r.opts.Region {
		region.distance.Store(distance)
	}
}
