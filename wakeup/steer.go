package wakeup

import (
	"slices"
	"time"
)

// Want limits a request to some of a gate's machines. The zero value takes any.
type Want struct {
	// Only and Not are machines' ids.
	Only, Not string
}

func (w Want) Matches(id string) bool {
	return (w.Only == "" || w.Only == id) && (w.Not == "" || w.Not != id)
}

func (w Want) Pinned() bool { return w != Want{} }

// Steer limits a journey to some of an app's machines. The zero value takes any.
type Steer struct {
	Want
	// Regions, if set, are the only ones to go to. The nearest of them wins.
	Regions []string
	// Preferred is set if the request has other places to try. It then waits for no
	// host that is down, and for half of what is left of its budget.
	Preferred bool
}

func (s *Steer) constrains() bool { return s.Pinned() || s.Regions != nil }

func (s *Steer) allowsRegion(r *region) bool {
	return s.Regions == nil || slices.Contains(s.Regions, r.name)
}

func (s *Steer) allowsHost(p *candidate) bool {
	if !s.allowsRegion(p.region) || s.Preferred && p.down {
		return false
	}
	// This node's gate knows of a machine before the view does.
	return !s.Pinned() || slices.ContainsFunc(p.target.ids, s.Matches) || p.target.peer == nil && p.standing&NoMachines == 0
}

func (s *Steer) allowsSite(at site) bool { return s.allowsRegion(at.region) && s.Only == "" }

// wakeForPinnedLocked is wakeLocked for each kind of request that will not take just any machine.
func (g *Gate) wakeForPinnedLocked(now time.Time) {
	for want := range g.pinnedByWant {
		for g.unmetLocked(want) > 0 {
			if g.cancelScaleDownLocked(want) {
				g.admitWaitersLocked()
			} else if g.wakeOneLocked(want, now) == nil {
				break
			}
		}
	}
}

func (g *Gate) unmetLocked(want Want) int {
	unmet := g.pinnedByWant[want]
	for _, s := range g.slots {
		if want.Matches(s.status.ID) && s.upOrStarting() {
			unmet -= max(s.soft-s.inFlight, 0)
		}
	}
	return unmet
}
