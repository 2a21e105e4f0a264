package wakeup

import (
	"time"

	"rouse/internal/model/machine"
)

// warmth is where an app stands in its warm hours.
type warmth struct {
	// version is that of the config whose hours these are.
	version string
	warm    bool
	// met is set once a machine has run in these hours. One that is then stopped stays so.
	met bool
	// changesAt is zero for an app that has none.
	changesAt time.Time
}

func (w *warmth) readAt(windows []machine.Window, now time.Time) {
	w.warm, w.changesAt = machine.InWarmWindow(windows, now)
	w.met = false
}

// warmLocked wakes the oldest machine of the primary region when the warm hours begin.
// keptByMinimumLocked then keeps one awake.
func (g *Gate) warmLocked(now time.Time) {
	if due(g.warmth.changesAt, now) {
		g.warmth.readAt(g.limits.Warm, now)
	}
	if !g.warmth.warm || g.warmth.met || len(g.slots) == 0 {
		return
	}
	region := g.slots[0].status.Region
	g.warmth.met = len(g.runningInLocked(region)) > 0
	if g.warmth.met || region != primaryRegion(g.config.Load(), g.oldestLocked()) {
		return
	}
	for _, s := range g.slots {
		if s.benched || g.hasOlderNeighbour(s.status.Spec) {
			continue
		}
		if s.wakeable(now) {
			g.wakeSlotLocked(s, machine.WakeCause{Reason: "its warm hours began"}, now, now)
		}
		return
	}
}

func (g *Gate) hasOlderNeighbour(m *machine.Spec) bool {
	for _, n := range *g.neighbours.Load() {
		if n.Region == m.Region && machine.ByAge(n.Spec, m) < 0 {
			return true
		}
	}
	return false
}
