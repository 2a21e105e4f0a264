package wakeup

import (
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// Need is what an edge asks of a gate. Its values travel between nodes.
type Need uint8

// A gate refuses at once a need that it cannot meet, so the edge can go elsewhere.
const (
	// NeedAny waits for whatever the gate can do.
	NeedAny Need = iota
	// NeedWake waits only for a machine that will be under its soft limit.
	NeedWake
	// NeedRoom takes a running machine that is under its hard limit.
	NeedRoom
	// NeedSpare takes a running machine that is under its soft limit.
	NeedSpare
	// NeedQuiet is NeedRoom for a request that is not to keep the machine awake.
	NeedQuiet
)

// Waits reports whether a request with this need may be held.
func (n Need) Waits() bool { return n == NeedAny || n == NeedWake }

// Standing is what a gate could do for a request. Every refusal carries it, and
// so corrects the edge's view. Its bits travel between nodes.
type Standing uint8

const (
	BelowSoftLimit Standing = 1 << iota // a running machine is under its soft limit
	BelowHardLimit                      // a running machine is under its hard limit
	Wakeable                            // a machine could be woken, or is on its way with its soft limit unclaimed
	Booting                             // a machine is on its way, with its hard limit unclaimed
	Waitable                            // a wait might end in an answer
	NoRoomToWake                        // the host has no room to wake its sleepers
	NoMachines                          // the host has no machine of the app
)

// DependsOn returns the standing that a need depends on.
func (n Need) DependsOn() Standing {
	switch n {
	case NeedSpare:
		return BelowSoftLimit
	case NeedRoom, NeedQuiet:
		return BelowSoftLimit | BelowHardLimit
	case NeedWake:
		return BelowSoftLimit | Wakeable
	default:
		return BelowSoftLimit | BelowHardLimit | Wakeable | Booting | Waitable
	}
}

// inTransit reports whether a machine in this state is about to run or to sleep.
func inTransit(state machine.State) bool {
	return state == machine.Stopping || state == machine.Suspending || state == machine.Replacing
}

func (g *Gate) Standing(want Want, now time.Time) Standing {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.standingLocked(want, now)
}

// standingLocked leaves out waitable, which depends on the request.
func (g *Gate) standingLocked(want Want, now time.Time) Standing {
	standing := NoMachines
	softLeft := -g.unpinnedWaitersLocked()
	hardLeft := -g.unpinnedWaitersLocked()
	for _, s := range g.slots {
		if s.status.State == machine.Destroying || s.excluded || !want.Matches(s.status.ID) {
			continue
		}
		standing &^= NoMachines
		switch {
		case s.hasRoom() && s.inFlight < s.soft:
			standing |= BelowSoftLimit | BelowHardLimit
		case s.hasRoom():
			standing |= BelowHardLimit
		case s.load.ScalingDown, s.wakeable(now):
			standing |= Wakeable
		case s.noRoomToWake(now):
			standing |= NoRoomToWake
		case s.endpoint != nil:
		case s.upOrStarting(), (s.call == sleepCall || inTransit(s.status.State)) && s.service.Autostarts():
			softLeft = softLeft + s.soft
			hardLeft = hardLeft + min(s.hard, g.limits.MaxHeld+1)
		}
	}
	if softLeft > 0 {
		standing |= Wakeable
	}
	if hardLeft > 0 {
		standing |= Booting
	}
	return standing
}

// withStandingLocked completes a refusal of w.
func (g *Gate) withStandingLocked(w *waiter, refusal *Refusal) *Refusal {
	now := time.Now()
	refusal.Standing = g.standingLocked(w.want, now)
	refusal.Waking = (refusal.Code == CodeWakeTimeout || refusal.Code == CodeAppNotReady) && slices.ContainsFunc(g.slots, func(s *slot) bool {
		return s.endpoint == nil && s.upOrStarting() && s.status.Failures == 0 && now.Sub(s.status.Since) < g.limits.Budget.Std()
	})
	if refusal.Code == CodeTooManyHeld || now.Sub(w.arrived) >= w.budget && w.need.Waits() || g.futileLocked(w) != nil {
		refusal.Standing &^= Wakeable | Booting
	} else {
		refusal.Standing |= Waitable
	}
	return refusal
}
