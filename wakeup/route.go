package wakeup

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/machine"
)

// ailingWake is the expected wake of a machine that keeps failing: every other
// choice is better, and it still gets its chance in the background.
const ailingWake = time.Hour

// Route is an edge's way to one app's machines.
type Route struct {
	router *Router
	app    string
	plan   atomic.Pointer[plan]
	// waiting counts the requests that are held here, and not at a gate.
	waiting atomic.Int64

	// The plan's inputs, guarded by the router's lock.
	gate   *Gate
	listed []machine.Listing
	// machines is those of them that serve, and are not retired.
	machines []machine.Listing

	growing sync.Mutex         // guards growths
	growths map[string]*growth // the latest placement in each region
}

// plan is what requests know of an app. It is never modified.
type plan struct {
	gate    *Gate // this node's, or nil
	targets []*target
	// sites are the regions where requests may place machines.
	sites     []site
	limits    machine.Wake
	silence   time.Duration
	placeTime time.Duration
	// local is set if this node's gate is all that there is to choose.
	local bool
}

// target is a host with machines of the app, as the view shows it.
type target struct {
	peer   *Peer // nil for this node
	region *region
	*usage
	standing           Standing
	machines, sleepers int
	// covers has the hosts of the machines that its standbys watch, with nil for a
	// standby that is all that is left. Standbys are not counted above.
	covers []*Peer
	// soft is the sum of its ready machines' soft limits.
	soft int
	// wakeTime is for its quickest sleeper, and dueAt for a machine on its way.
	wakeTime time.Duration
	dueAt    time.Time
}

// usage is the edge's own knowledge of a target, which outlasts a plan.
type usage struct {
	inFlight   atomic.Int64
	correction atomic.Pointer[correction]
	nudging    atomic.Bool
}

// correction is a gate's word, which beats the view for a moment.
type correction struct {
	standing Standing
	until    time.Time
}

type site struct {
	region *region
	// machines counts the app's there, on hosts that are down too.
	machines int
}

// Gate returns this node's gate for the app, or nil.
func (r *Route) Gate() *Gate { return r.plan.Load().gate }

// TryAdmit admits a request if there is nothing to choose or wait for.
func (r *Route) TryAdmit() (Pass, bool) {
	if p := r.plan.Load(); p.local {
		return p.gate.TryAdmit(NeedAny)
	}
	return Pass{}, false
}

func (r *Route) replanLocked() {
	p := &plan{gate: r.gate, limits: machine.Wake{Budget: machine.Duration(NoBudget)}.WithDefaults()}
	if r.gate != nil {
		p.targets = append(p.targets, r.newTargetLocked(nil))
	}
	r.machines = slices.DeleteFunc(serving(r.listed), func(m machine.Listing) bool {
		return m.Yields(r.listed, r.router.aliveLocked)
	})
	var neighbours []machine.Listing
	usualBoot := r.usualTimingsLocked().Boot
	for _, m := range r.machines {
		m.Timings.Boot = cmp.Or(m.Timings.Boot, usualBoot)
		t := r.targetForLocked(p, m.Host)
		if t == nil {
			continue
		}
		if t.add(&m); m.Config.IsStandby() {
			t.covers = append(t.covers, r.coveredByLocked(&m)...)
		} else if t.peer != nil && t.peer.alive {
			neighbours = append(neighbours, m)
		}
	}
	if len(r.machines) > 0 {
		r.addSitesLocked(p)
	}
	// Standbys elsewhere are no choice: they watch this node, or wait for a refusal here.
	p.local = r.gate != nil && !slices.ContainsFunc(p.targets[1:], func(t *target) bool { return t.machines > 0 || t.standing != waitable }) &&
		!slices.ContainsFunc(p.sites, func(s site) bool { return s.machines < p.limits.MaxMachines && s.region.hosts.Load() > 0 })
	r.plan.Store(p)
	if r.gate != nil {
		r.gate.setNeighbours(neighbours)
	}
}

func (r *Router) aliveLocked(host string) bool {
	return host == r.opts.Name || r.peers[host] != nil && r.peers[host].alive
}

func (r *Route) coveredByLocked(standby *machine.Listing) (hosts []*Peer) {
	watches := false
	for _, m := range r.listed {
		if slices.Contains(standby.Config.Standbys, m.ID) {
			if watches = true; m.Host != r.router.opts.Name && r.router.peers[m.Host] != nil {
				hosts = append(hosts, r.router.peers[m.Host])
			}
		}
	}
	if !watches && len(standby.Heirs(r.listed)) == 0 {
		return []*Peer{nil}
	}
	return hosts
}

// usualTimingsLocked stands in for a machine's own until those are measured.
func (r *Route) usualTimingsLocked() (usual machine.Timings) {
	for _, m := range r.machines {
		usual.Create, usual.Boot = cmp.Or(m.Timings.Create, usual.Create), cmp.Or(m.Timings.Boot, usual.Boot)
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
	t := &target{peer: peer, region: r.router.regions[r.router.opts.Region], usage: &usage{}, standing: waitable, wakeTime: ailingWake}
	if peer != nil {
		t.region = peer.region
	}
	if old := r.plan.Load(); old != nil {
		if i := slices.IndexFunc(old.targets, func(t *target) bool { return t.peer == peer }); i >= 0 {
			t.usage = old.targets[i].usage
		}
	}
	return t
}

func (t *target) add(m *machine.Listing) {
	service, wakeTime := m.Config.Service(), m.WakeTime()
	if m.Ailing {
		wakeTime = ailingWake
	}
	if !m.Config.IsStandby() {
		t.machines++
	}
	switch {
	case m.Config.IsStandby() && m.State != machine.Started && m.State != machine.Starting:
		t.wakeTime = min(t.wakeTime, wakeTime)
	case m.Ready && m.Load.Excess:
		t.standing, t.wakeTime = t.standing|wakeable, 0
	case m.Ready:
		t.standing, t.soft = t.standing|spare|room, t.soft+service.Concurrency.Soft()
		t.wakeTime = min(t.wakeTime, wakeTime) // in case it has just gone to sleep
	case m.State == machine.Creating, m.State == machine.Starting, m.State == machine.Started && !m.Ailing:
		t.standing, t.dueAt = t.standing|wakeable|booting, m.HeardAt.Add(wakeTime) // by this clock, not its host's
	case m.State.Asleep() && service.Autostarts():
		t.standing, t.sleepers, t.wakeTime = t.standing|wakeable, t.sleepers+1, min(t.wakeTime, wakeTime)
	case inTransit(m.State) && service.Autostarts():
		const transitTime = 100 * time.Millisecond // so that a real sleeper goes first
		t.standing, t.wakeTime = t.standing|wakeable, min(t.wakeTime, wakeTime+transitTime)
	}
}

// addSitesLocked also takes the app's limits. An app that fails is never moved:
// it gets no machine in a region where one ails, and none at all if all do.
func (r *Route) addSitesLocked(p *plan) {
	model, usual := modelOf(r.machines), r.usualTimingsLocked()
	p.limits, p.silence = model.Config.Wake.WithDefaults(), model.Config.Service().Silence()
	p.placeTime = usual.Create.Std() + usual.Boot.Std()
	if !slices.ContainsFunc(r.machines, func(m machine.Listing) bool { return !m.Ailing }) {
		return
	}
	for _, name := range allowedRegions(r.machines) {
		s, ailing := site{region: r.router.regionLocked(name)}, false
		for _, m := range r.machines {
			if m.Region == name && !m.Config.IsStandby() {
				s.machines, ailing = s.machines+1, ailing || m.Ailing
			}
		}
		if !ailing {
			p.sites = append(p.sites, s)
		}
	}
}

// modelOf returns the machine whose config a placed one copies: the owner's most
// recently updated. A placed machine is newer than its config.
func modelOf(machines []machine.Listing) *machine.Spec {
	rank := func(m machine.Listing) int {
		return slices.Index([]bool{m.OnDemand, m.Config.IsStandby(), true}, true)
	}
	return slices.MaxFunc(machines, func(a, b machine.Listing) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.UpdatedAt.Compare(b.UpdatedAt))
	}).Spec
}

// allowedRegions returns where requests may place more of an app's machines.
func allowedRegions(machines []machine.Listing) []string {
	config := &modelOf(machines).Config
	switch {
	case !config.Service().Autostarts():
		return nil
	case len(config.Wake.Regions) > 0:
		return slices.Compact(slices.Sorted(slices.Values(config.Wake.Regions)))
	}
	return []string{primaryRegion(config, machines[0].Spec)}
}
