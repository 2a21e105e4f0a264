package gate

import (
	"time"

	"rouse/internal/model/machine"
)

// warmHours tracks the times of the week in which an app keeps one machine awake.
type warmHours struct {
	// version is that of the config whose hours these are.
	version string
	// open is set during the hours.
	open bool
	// satisfied is set once a machine has run in the current hours. If that machine is then
	// stopped by its owner, it is not woken again.
	satisfied bool
	// changesAt is when open may next change, and zero for an app with no warm hours.
	changesAt time.Time
}

func (w *warmHours) readAt(windows []machine.Window, now time.Time) {
	w.open, w.changesAt = machine.InWarmWindow(windows, now)
	w.satisfied = false
}

// wakeForWarmHoursLocked wakes the oldest machine of the primary region when the warm hours begin.
// keptByMinimumLocked then keeps a machine awake.
func (g *Gate) wakeForWarmHoursLocked(now time.Time) {
	if due(g.warmHours.changesAt, now) {
		g.warmHours.readAt(g.limits.Warm, now)
	}
	if !g.warmHours.open || g.warmHours.satisfied || len(g.slots) == 0 {
		return
	}
	region := g.slots[0].status.Region
	g.warmHours.satisfied = len(g.runningInLocked(region)) > 0
	if g.warmHours.satisfied || region != g.Config().PrimaryRegion(g.oldestLocked()) {
		return
	}
	for _, s := range g.slots {
		if s.excluded() || g.hasOlderRemoteMachine(s.status.Spec) {
			continue
		}
		if s.wakeable(now) {
			g.wakeSlotLocked(s, machine.WakeCause{Reason: "its warm hours began"}, now, now)
		}
		return
	}
}

func (g *Gate) hasOlderRemoteMachine(m *machine.Spec) bool {
	for _, n := range *g.remote.Load() {
		if n.Region == m.Region && machine.ByAge(n.Spec, m) < 0 {
			return true
		}
	}
	return false
}
