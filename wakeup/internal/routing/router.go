// Package routing is an edge's choice of where a request goes.
//
// The Router turns gossip into an immutable plan for each app. A request's Search makes a
// candidate of each host in the plan, and of each region where a machine may be placed, and
// choose picks one. Gossip is only a hint: a gate that refuses says what it could do
// instead, and the search goes on until a gate admits the request or its budget is spent.
package routing

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
	"rouse/wakeup/internal/gate"
	"rouse/wakeup/internal/market"
)

// Cluster makes the calls to other nodes that an edge needs, besides forwarding requests.
type Cluster interface {
	// Wake has a host's gate wake a machine as if a request had come, and returns
	// when that request would have been admitted. Of a refusal, only the Standing is used.
	Wake(ctx context.Context, host string, wake BackgroundWake) (*admission.Refusal, error)
	// Grow has a machine placed in a region, unless the region has more than the known
	// number by now. Either way, when Grow returns nil the router has been told of the
	// region's machines. It fails with ErrPrecondition at max_machines.
	Grow(ctx context.Context, app, region string, known int) error
}

// TracingCluster is a Cluster that passes on why a machine is placed, for the trace of its first wake.
type TracingCluster interface {
	Cluster
	// GrowFor is Grow with a cause, which may be nil.
	GrowFor(ctx context.Context, app, region string, known int, cause *machine.WakeCause) error
}

// RouterOptions configures a Router.
type RouterOptions struct {
	// Name and Region are this node's.
	Name, Region string
	// OnRoute is told when an app gains its route, and with nil when it loses it.
	OnRoute func(app string, route *Route)
	// OnConfig, if set, is told when an app's newest config changes, and with
	// nil when the app has none.
	OnConfig func(app string, config *machine.Config)
	// OnPeer is told once of each live peer that requests may go to. None of these
	// three functions may block.
	OnPeer  func(*Peer)
	Cluster Cluster
	Logger  *slog.Logger
}

// Router keeps a Route for each app with a serving machine anywhere, or a record with a service. Gossip and this
// node's gates feed the router. Requests read its routes without waiting for its lock.
type Router struct {
	opts  RouterOptions
	tasks *tasks.Group
	ctx   context.Context

	mu      sync.Mutex // guards the rest, and the routes' inputs
	peers   map[string]*Peer
	regions map[string]*region
	routes  map[string]*Route
}

// region is a region as this edge sees it.
type region struct {
	name string
	// distance is the shortest round trip to a live host there. It is negative
	// for the node's own region, which is always the nearest.
	distance atomic.Int64
	// live has the region's live hosts, under the router's lock. hosts is its length, for requests.
	live  []*Peer
	hosts atomic.Int32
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

// SetGate takes this node's gate for an app, or nil when the app no longer has one.
func (r *Router) SetGate(app string, gate *gate.Gate) {
	r.change(app, func(route *Route) { route.gate = gate })
}

// SetMachines takes all of an app's machines, oldest first.
func (r *Router) SetMachines(app string, machines []cluster.Listing) {
	r.change(app, func(route *Route) { route.listed = machines })
}

// SetAppRecord takes an app's record, or nil if it has none.
func (r *Router) SetAppRecord(app string, record *cluster.AppRecord) {
	r.mu.Lock()
	unchanged := r.routes[app] != nil && r.routes[app].record == record
	r.mu.Unlock()
	if !unchanged {
		r.change(app, func(route *Route) { route.record = record })
	}
}

// change changes a route's inputs and replans it. It adds or removes the route as needed.
func (r *Router) change(app string, change func(*Route)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	route, known := r.routes[app]
	if !known {
		route = &Route{router: r, app: app}
	}
	change(route)
	route.replanLocked()
	needed := route.gate != nil || len(market.Serving(route.listed)) > 0 || route.recordedConfig() != nil
	switch {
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
		case p != nil && p.Addr == node.PrivateAddr() && p.health.alive == node.Alive && p.region.name == node.Region:
			delete(old, node.Name)
		default:
			p = &Peer{
				Name: node.Name, Addr: node.PrivateAddr(), region: r.regionLocked(node.Region),
				health: health{alive: node.Alive}, router: r,
			}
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

// regroupByRegionLocked rebuilds each region's list of live hosts. It reports whether a
// region has gained its first live host or lost its last, which may change any app's sites.
func (r *Router) regroupByRegionLocked() (flipped bool) {
	for _, region := range r.regions {
		region.live = region.live[:0]
	}
	for _, p := range r.peers {
		if p.health.alive {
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

// replanForLocked replans the apps with a machine on one of some hosts, or with all every app.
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
	return p != nil && p.health.alive && !p.Lost()
}

// SetRoundTrip takes a new measurement of the round trip to a node.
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
