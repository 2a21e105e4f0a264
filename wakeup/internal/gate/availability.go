package gate

import (
	"slices"
	"time"

	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

// Standing returns what the gate could do for a request now. It leaves out Waitable, which
// depends on the request's budget.
func (g *Gate) Standing(want admission.Want, now time.Time) admission.Standing {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.standingLocked(want, now)
}

func (g *Gate) standingLocked(want admission.Want, now time.Time) admission.Standing {
	standing := admission.NoMachines
	// The limits of machines that will soon be ready go first to the requests that already wait.
	softLeft := -g.unpinnedWaitersLocked()
	hardLeft := softLeft
	for _, s := range g.slots {
		if !s.eligible(want) {
			continue
		}
		standing &^= admission.NoMachines
		switch availability := s.availability(now); availability {
		case admission.Starting, admission.ShuttingDown:
			softLeft += s.soft
			hardLeft += min(s.hard, g.limits.MaxHeld+1)
		default:
			standing |= availability.Standing()
		}
	}
	if softLeft > 0 {
		standing |= admission.Wakeable
	}
	if hardLeft > 0 {
		standing |= admission.Booting
	}
	return standing
}

// eligible reports whether a request could ever go to the machine.
func (s *slot) eligible(want admission.Want) bool {
	return s.status.State != machine.Destroying && !s.excluded() && want.Matches(s.status.ID)
}

func (s *slot) availability(now time.Time) admission.Availability {
	switch {
	case s.hasRoom() && s.inFlight < s.soft:
		return admission.Ready
	case s.hasRoom():
		return admission.Loaded
	case s.load.ScalingDown:
		return admission.ScalingDown
	case s.wakeable(now):
		return admission.Asleep
	case s.noRoomToWake(now):
		return admission.AsleepWithoutRoom
	case s.endpoint != nil:
		return admission.Unavailable
	case s.upOrStarting():
		return admission.Starting
	case (s.call == sleepCall || s.status.State.ShuttingDown()) && s.service.Autostarts():
		return admission.ShuttingDown
	}
	return admission.Unavailable
}

// withStandingLocked completes the refusal of a waiter with what the gate could do instead.
func (g *Gate) withStandingLocked(w *waiter, refusal *admission.Refusal) *admission.Refusal {
	now := time.Now()
	refusal.Standing = g.standingLocked(w.want, now)
	notReady := refusal.Code == admission.CodeWakeTimeout || refusal.Code == admission.CodeAppNotReady
	refusal.Waking = notReady && slices.ContainsFunc(g.slots, func(s *slot) bool {
		withinBudget := now.Sub(s.status.Since) < g.limits.Budget.Std()
		return s.endpoint == nil && s.upOrStarting() && s.status.Failures == 0 && withinBudget
	})
	budgetSpent := w.need.Waits() && now.Sub(w.arrived) >= w.budget
	if refusal.Code == admission.CodeTooManyHeld || budgetSpent || g.futileLocked(w) != nil {
		refusal.Standing &^= admission.Wakeable | admission.Booting
	} else {
		refusal.Standing |= admission.Waitable
	}
	return refusal
}
