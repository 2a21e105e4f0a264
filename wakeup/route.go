package wakeup

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Route is an edge's way to one app's machines.
type Route struct {
	router *Router
	app    string
	plan   atomic.Pointer[plan]
	// held counts the requests that are held here, and not at a gate.
	held atomic.Int64

	// The plan's inputs, guarded by the router's lock.
	gate   *Gate
	listed []cluster.Listing
	// machines is those of them that serve, and are not retired.
	machines []cluster.Listing

	placementsMu sync.Mutex            // guards growths
	placements   map[string]*placement // the latest placement in each region
}

// plan is what requests know of an app. It is never modified.
type plan struct {
	gate    *Gate // this node's, or nil
	targets []*target
	// sites are the regions where requests may place machines.
	sites  []site
	limits machine.Wake
	// config says who may reach the app. It is nil if the view has no machine yet.
	config    *machine.Config
	placeTime time.Duration
	// onlyLocal is set if this node's gate is all that there is to choose.
	onlyLocal bool
}

// Gate returns this node's gate for the app, or nil.
func (r *Route) Gate() *Gate { return r.plan.Load().gate }

// Config returns the config that says who may reach the app, and how. It is nil only
// while the app's first machine is being made.
func (r *Route) Config() *machine.Config {
	p := r.plan.Load()
	if p.config == nil && p.gate != nil {
		return p.gate.config.Load()
	}
	return p.config
}

// TryAdmit admits a request if there is nothing to choose or wait for.
func (r *Route) TryAdmit(steer *Steer) (Pass, bool) {
	if p := r.plan.Load(); p.onlyLocal && !steer.constrains() {
		return p.gate.TryAdmit(NeedAny, Want{})
	}
	return Pass{}, false
}

func (r *Route) replanLocked() {
	p := &plan{gate: r.gate, limits: machine.Wake{Budget: machine.Duration(NoBudget)}.WithDefaults()}
	if r.gate != nil {
		p.targets = append(p.targets, r.newTargetLocked(nil))
	}
	r.machines = slices.DeleteFunc(Serving(r.listed), func(m cluster.Listing) bool {
		return m.Superseded(r.listed, r.router.aliveLocked)
	})
	p.config = exposedConfig(r.machines)
	var neighbours []cluster.Listing
	usual := r.typicalTimingsLocked()
	for _, m := range r.machines {
		m.Timings.Boot = cmp.Or(m.Timings.Boot, usual.Boot)
		t := r.targetForLocked(p, m.Host)
		if t == nil {
			continue
		}
		t.add(&m)
		if m.Config.IsStandby() {
			t.primaryHosts = append(t.primaryHosts, r.primaryHostsLocked(&m)...)
		} else if t.peer != nil && t.peer.alive && !m.Cordoned {
			neighbours = append(neighbours, m)
		}
	}
	if len(r.machines) > 0 {
		r.addSitesLocked(p, usual)
	}
	// Standbys elsewhere are no choice: they watch this node, or wait for a refusal here.
	p.onlyLocal = r.gate != nil && !slices.ContainsFunc(p.targets[1:], func(t *target) bool { return t.machines > 0 || t.standing != Waitable }) &&
		!slices.ContainsFunc(p.sites, func(s site) bool { return s.machines < p.limits.MaxMachines && s.region.hosts.Load() > 0 })
	if old := r.plan.Swap(p); (old == nil || old.config != p.config) && r.router.opts.OnConfig != nil {
		r.router.opts.OnConfig(r.app, p.config)
	}
	if r.gate != nil {
		r.gate.SetRemoteMachines(neighbours)
	}
}

func (r *Router) aliveLocked(host string) bool {
	return host == r.opts.Name || r.peers[host] != nil && r.peers[host].alive
}

func (r *Route) primaryHostsLocked(standby *cluster.Listing) (hosts []*Peer) {
	watches := false
	for _, m := range r.listed {
		if slices.Contains(standby.Config.Standbys, m.ID) {
			watches = true
			if m.Host != r.router.opts.Name && r.router.peers[m.Host] != nil {
				hosts = append(hosts, r.router.peers[m.Host])
			}
		}
	}
	if !watches && len(standby.Replacements(r.listed)) == 0 {
		return []*Peer{nil}
	}
	return hosts
}

// typicalTimingsLocked stands in for a machine's own until those are measured.
func (r *Route) typicalTimingsLocked() (usual machine.Timings) {
	for _, m := range r.machines {
		usual.Create = cmp.Or(m.Timings.Create, usual.Create)
		usual.Boot = cmp.Or(m.Timings.Boot, usual.Boot)
	}
	return usual
}

// targetForLocked returns nil for a host that requests cannot go to.
func (r *Route) targetForLocked(p *plan, host string) *target {
	peer := r.router.peers[host]
	if host == r.router.opts.Name {
		peer = nil
	} else if peer == nil {
		return nil
	}
	if i := slices.IndexFunc(p.targets, func(t *target) bool { return t.peer == peer }); i >= 0 {
		return p.targets[i]
	} else if peer == nil {
		return nil
	}
	if peer.alive && !peer.announced {
		peer.announced = true
		r.router.opts.OnPeer(peer)
	}
	p.targets = append(p.targets, r.newTargetLocked(peer))
	return p.targets[len(p.targets)-1]
}

func (r *Route) newTargetLocked(peer *Peer) *target {
	t := &target{peer: peer, region: r.router.regions[r.router.opts.Region], hostUsage: &hostUsage{}, standing: Waitable, wakeTime: unhealthyWakeTime}
	if peer != nil {
		t.region = peer.region
	}
	if old := r.plan.Load(); old != nil {
		if i := slices.IndexFunc(old.targets, func(t *target) bool { return t.peer == peer }); i >= 0 {
			t.hostUsage = old.targets[i].hostUsage
		}
	}
	return t
}
