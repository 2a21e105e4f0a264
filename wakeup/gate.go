package wakeup

import (
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Gate admits one app's requests to its machines on this host.
type Gate struct {
	gates *Gates
	app   string
	timer *time.Timer // calls reconsider when time alone changes the answer
	// remote is the app's serving machines on other live hosts, oldest first.
	remote atomic.Pointer[[]cluster.Listing]
	// config is the newest of its machines'.
	config atomic.Pointer[machine.Config]

	mu              sync.Mutex // guards the rest, and everything in the slots and waiters
	slots           []*slot    // oldest machine first
	queue           list.List  // of *waiter, in order of arrival
	backgroundWakes int        // in the queue; they claim no share of a machine
	// pinned counts those in the queue that will not take just any machine, and wants
	// counts them by what they will.
	pinned       int
	pinnedByWant map[Want]int
	// limits comes from the machine with the newest config.
	limits    machine.Wake
	warmHours warmHours
	// peaksTakenAt is when the machines' peaks began, while several run in the region.
	peaksTakenAt  time.Time
	peaksUnjudged bool // the last peaks have yet to be judged
}

func newGate(gs *Gates, app string) *Gate {
	g := &Gate{gates: gs, app: app}
	g.remote.Store(new([]cluster.Listing))
	g.timer = time.AfterFunc(time.Hour, g.reconcile)
	g.timer.Stop()
	return g
}

func (g *Gate) reconcile() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reconcileLocked()
}

// reconcileLocked acts on a change in the machines, or in the time.
func (g *Gate) reconcileLocked() {
	now := time.Now()
	for _, s := range g.slots {
		s.avoided = now.Before(s.avoidUntil)
	}
	g.admitWaitersLocked()
	g.refuseFutileLocked()
	g.wakeLocked(now)
	g.wakeForWarmHoursLocked(now)
	g.scaleDownLocked(now)
	g.sleepLocked(now)
	g.publishLoadsLocked()
	g.armTimerLocked(now)
}

func (g *Gate) armTimerLocked(now time.Time) {
	next := g.nextScaleDownStepLocked()
	for _, s := range g.slots {
		bedtime, _ := s.sleepAt(now)
		for _, t := range []time.Time{s.avoidUntil, s.wakeAllowedAt(), bedtime, s.destroyAt(), g.warmHours.changesAt} {
			if t.After(now) && (next.IsZero() || t.Before(next)) {
				next = t
			}
		}
	}
	if next.IsZero() || g.gates.ctx.Err() != nil {
		g.timer.Stop()
	} else {
		g.timer.Reset(next.Sub(now))
	}
}

func (g *Gate) findLocked(id string) *slot {
	if i := slices.IndexFunc(g.slots, func(s *slot) bool { return s.status.ID == id }); i >= 0 {
		return g.slots[i]
	}
	return nil
}

func (g *Gate) updateLocked(status machine.Status) {
	s := g.findLocked(status.ID)
	if s == nil {
		s = &slot{status: machine.Status{Spec: status.Spec}}
		g.slots = append(g.slots, s)
		slices.SortStableFunc(g.slots, func(a, b *slot) int { return machine.ByAge(a.status.Spec, b.status.Spec) })
	}
	before := s.status.State
	now := time.Now()
	if wake, woke := s.update(status, now); woke {
		g.gates.reportWake(wake)
	}
	g.traceLocked(s, before, now)
	if with := g.gates.opts.WakeWith; with != nil && len(s.limits.With) > 0 && status.State == machine.Starting && before != machine.Starting && status.Failures == 0 {
		g.gates.tasks.Go(func() { with(g.app, status.Config.Wake.With) })
	}
	newest := slices.MaxFunc(g.slots, func(a, b *slot) int { return a.status.UpdatedAt.Compare(b.status.UpdatedAt) })
	g.limits = newest.limits
	g.config.Store(&newest.status.Config)
	if g.warmHours.version != newest.status.Version {
		g.warmHours.version = newest.status.Version
		g.warmHours.readAt(g.limits.Warm, now)
	}
}

func (g *Gate) removeLocked(id string) {
	if s := g.findLocked(id); s != nil {
		s.closeEndpoint()
		g.slots = slices.DeleteFunc(g.slots, func(other *slot) bool { return other == s })
	}
}

// drained returns a channel that closes when the machine has no request in
// flight, or nil if it has none now.
func (g *Gate) drained(id string) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.findLocked(id)
	if s == nil || s.inFlight == 0 {
		return nil
	}
	if s.drained == nil {
		s.drained = make(chan struct{})
	}
	return s.drained
}
