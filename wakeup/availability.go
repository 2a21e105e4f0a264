package wakeup

import (
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// Standing returns what the gate could do for a request now. It leaves out Waitable, which
// depends on the request's budget.
func (g *Gate) Standing(want Want, now time.Time) Standing {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.standingLocked(want, now)
}

func (g *Gate) standingLocked(want Want, now time.Time) Standing {
	standing := NoMachines
	// The limits of machines that will soon be ready go first to the requests that already wait.
	softLeft := -g.unpinnedWaitersLocked()
	hardLeft := softLeft
	for _, s := range g.slots {
		if !s.eligible(want) {
			continue
		}
		standing &^= NoMachines
		switch availability := s.availability(now); availability {
		case Starting, ShuttingDown:
			softLeft += s.soft
			hardLeft += min(s.hard, g.limits.MaxHeld+1)
		default:
			standing |= availability.Standing()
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

// eligible reports whether a request could ever go to the machine.
func (s *slot) eligible(want Want) bool {
	return s.status.State != machine.Destroying && !s.excluded && want.Matches(s.status.ID)
}

func (s *slot) availability(now time.Time) Availability {
	switch {
	case s.hasRoom() && s.inFlight < s.soft:
		return Ready
	case s.hasRoom():
		return Loaded
	case s.load.ScalingDown:
		return ScalingDown
	case s.wakeable(now):
		return Asleep
	case s.noRoomToWake(now):
		return AsleepWithoutRoom
	case s.endpoint != nil:
		return Unavailable
	case s.upOrStarting():
		return Starting
	case (s.call == sleepCall || s.status.State.ShuttingDown()) && s.service.Autostarts():
		return ShuttingDown
	}
	return Unavailable
}

// withStandingLocked completes the refusal of a waiter with what the gate could do instead.
func (g *Gate) withStandingLocked(w *waiter, refusal *Refusal) *Refusal {
	now := time.Now()
	refusal.Standing = g.standingLocked(w.want, now)
	notReady := refusal.Code == CodeWakeTimeout || refusal.Code == CodeAppNotReady
	refusal.Waking = notReady && slices.ContainsFunc(g.slots, func(s *slot) bool {
		withinBudget := now.Sub(s.status.Since) < g.limits.Budget.Std()
		return s.endpoint == nil && s.upOrStarting() && s.status.Failures == 0 && withinBudget
	})
	budgetSpent := w.need.Waits() && now.Sub(w.arrived) >= w.budget
	if refusal.Code == CodeTooManyHeld || budgetSpent || g.futileLocked(w) != nil {
		refusal.Standing &^= Wakeable | Booting
	} else {
		refusal.Standing |= Waitable
	}
	return refusal
}
