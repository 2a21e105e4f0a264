package routing

import (
	"cmp"
	"slices"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
	"rouse/wakeup/internal/gate"
	"rouse/wakeup/internal/market"
)

// plan is what requests know of an app. It is never modified, and is replaced when the
// app's machines or their hosts change.
type plan struct {
	gate *gate.Gate // this node's, or nil
	// targets are the hosts with machines of the app. If gate is set, this node is the first.
	targets []*target
	sites   []site
	limits  machine.Wake
	// config says who may reach the app. It is nil until gossip has a record or a machine.
	config *machine.Config
	// served is config, or nil while gossip lists no machine. Only an app that is served keeps its ports open.
	served *machine.Config
	// placeTime is how long a new machine is expected to take to be created and boot.
	placeTime time.Duration
	// bootMeasured is set once any machine of the app has had its boot timed.
	bootMeasured bool
	// onlyLocal is set if this node's gate is the only candidate.
	onlyLocal bool
}

func (r *Route) replanLocked() {
	r.machines = slices.DeleteFunc(market.Serving(r.listed), func(m cluster.Listing) bool {
		return m.Superseded(r.listed, r.router.aliveLocked)
	})
	p := &plan{gate: r.gate, limits: machine.Wake{Budget: machine.Duration(admission.NoBudget)}.WithDefaults()}
	typical := r.typicalTimingsLocked()
	p.bootMeasured = typical.Boot > 0
	remote := r.addTargetsLocked(p, typical)
	p.config = r.exposedConfigLocked()
	if len(r.machines) > 0 {
		p.served = p.config
		p.limits = market.TemplateOf(r.machines).Config.Wake.WithDefaults()
		p.placeTime = typical.Create.Std() + typical.Boot.Std()
		p.sites = r.sitesLocked()
	}
	p.onlyLocal = p.gate != nil && !p.hasOtherCandidates()

	old := r.plan.Swap(p)
	if (old == nil || old.served != p.served) && r.router.opts.OnConfig != nil {
		r.router.opts.OnConfig(r.app, p.served)
	}
	if r.gate != nil {
		r.gate.SetRemoteMachines(remote)
	}
}

// addTargetsLocked gives the plan its targets, and returns the machines on other hosts that
// this node's gate may count on.
func (r *Route) addTargetsLocked(p *plan, typical machine.Timings) (remote []cluster.Listing) {
	if r.gate != nil {
		p.targets = append(p.targets, r.newTargetLocked(nil))
	}
	for _, m := range r.machines {
		m.Timings.Boot = cmp.Or(m.Timings.Boot, typical.Boot)
		m.Timings.Resume = cmp.Or(m.Timings.Resume, typical.Resume)
		t := r.targetForLocked(p, m.Host)
		if t == nil {
			continue
		}
		t.add(&m)
		if m.Config.IsStandby() {
			t.primaryHosts = append(t.primaryHosts, r.primaryHostsLocked(&m)...)
			t.warmStandby = t.warmStandby || m.Config.IsWarmStandby()
			t.coversBoot = t.coversBoot || m.CoversBoot(r.machines)
		} else if t.peer != nil && t.peer.health.alive && !m.Cordoned {
			remote = append(remote, m)
		}
	}
	return remote
}

// hasOtherCandidates is for a plan with a gate. A host with only sleeping standbys does not
// count, since a request goes there only after this node's gate has refused it.
func (p *plan) hasOtherCandidates() bool {
	otherHost := func(t *target) bool { return t.machines > 0 || t.standing != admission.Waitable || t.coversBoot }
	mayPlace := func(s site) bool { return s.machines < p.limits.MaxMachines && s.region.hosts.Load() > 0 }
	return slices.ContainsFunc(p.targets[1:], otherHost) || slices.ContainsFunc(p.sites, mayPlace)
}

func (r *Router) aliveLocked(host string) bool {
	return host == r.opts.Name || r.peers[host] != nil && r.peers[host].health.alive
}

// primaryHostsLocked returns a standby's entries for target.primaryHosts.
func (r *Route) primaryHostsLocked(standby *cluster.Listing) (hosts []*Peer) {
	primaryExists := false
	for _, m := range r.listed {
		if slices.Contains(standby.Config.Standbys, m.ID) {
			primaryExists = true
			if m.Host != r.router.opts.Name && r.router.peers[m.Host] != nil {
				hosts = append(hosts, r.router.peers[m.Host])
			}
		}
	}
	if !primaryExists && len(standby.Replacements(r.listed)) == 0 {
		return []*Peer{nil}
	}
	return hosts
}

// typicalTimingsLocked returns timings for the machines that have none measured. They are those
// of the app's most recently updated machine that has, which is usually what the last deploy saw.
func (r *Route) typicalTimingsLocked() (typical machine.Timings) {
	newestFirst := slices.SortedFunc(slices.Values(r.machines), func(a, b cluster.Listing) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	for _, m := range newestFirst {
		typical.Create = cmp.Or(typical.Create, m.Timings.Create)
		typical.Boot = cmp.Or(typical.Boot, m.Timings.Boot)
		typical.Resume = cmp.Or(typical.Resume, m.Timings.Resume)
	}
	return typical
}

// targetForLocked returns a host's target, and adds it to the plan if need be. It returns nil
// for a host that requests cannot go to.
func (r *Route) targetForLocked(p *plan, host string) *target {
	peer := r.router.peers[host]
	if host == r.router.opts.Name {
		peer = nil
	} else if peer == nil {
		return nil
	}
	if i := slices.IndexFunc(p.targets, func(t *target) bool { return t.peer == peer }); i >= 0 {
		return p.targets[i]
	}
	if peer == nil { // this node has no gate for the app yet
		return nil
	}
	if peer.health.alive && !peer.announced {
		peer.announced = true
		r.router.opts.OnPeer(peer)
	}
	p.targets = append(p.targets, r.newTargetLocked(peer))
	return p.targets[len(p.targets)-1]
}

func (r *Route) newTargetLocked(peer *Peer) *target {
	t := &target{
		peer:      peer,
		region:    r.router.regions[r.router.opts.Region],
		hostUsage: &hostUsage{},
		standing:  admission.Waitable,
		wakeTime:  unhealthyWakeTime,
	}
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

func (p *plan) hasWarmStandby() bool {
	return slices.ContainsFunc(p.targets, func(t *target) bool { return t.warmStandby })
}
