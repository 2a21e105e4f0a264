package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

const (
	// WakeTimeout bounds a wake's wait for the machine's earlier operation, such as a long stop or update.
	WakeTimeout = 20 * time.Minute
	// wakeRetry is the pause after the host itself failed to start a machine.
	wakeRetry = 250 * time.Millisecond
)

// wakeLocked wakes machines until the soft limits of those that are up or starting cover
// the requests in flight and in the queue. All background wakes together count as one request.
func (g *Gate) wakeLocked(now time.Time) {
	g.wakeForPinnedLocked(now)
	g.resumeInsteadOfBootLocked(now)
	unmet := max(g.unpinnedWaitersLocked(), min(g.backgroundWakes, 1))
	for _, s := range g.slots {
		if s.upOrStarting() {
			unmet += s.inFlight - s.soft
		}
	}
	for unmet > 0 {
		if g.cancelScaleDownLocked(admission.Want{}) {
			g.admitWaitersLocked()
			g.wakeLocked(now)
			return
		}
		s := g.wakeOneLocked(admission.Want{}, now)
		if s == nil {
			return
		}
		unmet -= s.soft
	}
}

// wakeOneLocked wakes the machine that will be ready soonest, and returns nil if there is none.
func (g *Gate) wakeOneLocked(want admission.Want, now time.Time) *slot {
	if s := g.cancelSuspendLocked(want); s != nil {
		return s
	}
	s := g.bestSleeperLocked(want, now)
	if s != nil {
		cause, arrived := g.causeLocked(want, now)
		g.wakeSlotLocked(s, cause, arrived, now)
	}
	return s
}

func (g *Gate) wakeSlotLocked(s *slot, cause machine.WakeCause, arrived, now time.Time) {
	s.call = wakeCall
	s.wokenAt = now
	id := s.status.ID
	g.gates.tasks.Go(func() { g.callWake(s, id) })
	s.abandonTrace("the machine did not start, and was woken again")
	s.trace = g.gates.traces.begin(&s.status, string(cmp.Or(s.sleptAs, machine.Stopped)), cause, arrived)
	s.trace.mark(machine.PhaseRoute, now)
}

// cancelSuspendLocked has a machine that is writing its snapshot run on, which is
// quicker than any wake.
func (g *Gate) cancelSuspendLocked(want admission.Want) *slot {
	for _, s := range g.slots {
		suspending := s.status.State == machine.Suspending && !s.suspendCancelled
		if suspending && !s.excluded() && s.service.Autostarts() && want.Matches(s.status.ID) {
			g.cancelSuspendOfLocked(s)
			return s
		}
	}
	return nil
}

func (g *Gate) cancelSuspendOfLocked(s *slot) {
	if !s.suspendCancelled {
		s.suspendCancelled = true
		id := s.status.ID
		g.gates.tasks.Go(func() { g.gates.host.CancelSuspend(id) })
	}
}

// resumeInsteadOfBootLocked resumes a suspended machine if requests would otherwise wait for a slow boot.
func (g *Gate) resumeInsteadOfBootLocked(now time.Time) {
	if g.unpinnedWaitersLocked() == 0 || len(g.slots) < 2 {
		return
	}
	for _, s := range g.slots {
		if s.upOrStarting() && !s.bootsSlowly(now) {
			return
		}
	}
	if s := g.bestSleeperLocked(admission.Want{}, now); s != nil && s.status.State == machine.Suspended {
		g.wakeOneLocked(admission.Want{}, now)
	}
}

// bestSleeperLocked prefers a suspended machine, which only needs resuming, and then
// the machine that has failed least.
func (g *Gate) bestSleeperLocked(want admission.Want, now time.Time) (best *slot) {
	rank := func(s *slot) int {
		if s.status.State == machine.Suspended {
			return -1
		}
		return s.status.Failures
	}
	for _, s := range g.slots {
		if s.wakeable(now) && want.Matches(s.status.ID) && (best == nil || rank(s) < rank(best)) {
			best = s
		}
	}
	return best
}

func (s *slot) wakeable(now time.Time) bool {
	return s.status.State.Asleep() && s.call == noCall && !s.excluded() && s.service.Autostarts() && !now.Before(s.wakeAllowedAt())
}

// noRoomToWake reports whether the host has just had no room to wake the machine.
func (s *slot) noRoomToWake(now time.Time) bool {
	return s.noRoom && s.status.State.Asleep() && s.call == noCall && now.Before(s.wakeAllowedAt())
}

// wakeAllowedAt is the end of the back-off, which requests do not shorten.
func (s *slot) wakeAllowedAt() time.Time {
	return later(s.status.RetryAt, s.wakeFailedAt.Add(wakeRetry))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (g *Gate) callWake(s *slot, id string) {
	ctx, cancel := context.WithTimeout(g.gates.ctx, WakeTimeout)
	defer cancel()
	err := g.gates.host.Wake(ctx, id)
	// A program that would not run, and a machine that is gone, show in the machine's status.
	hostFailed := err != nil && !errors.Is(err, machine.ErrLaunch) && !errors.Is(err, machine.ErrNotFound)
	noRoom := errors.Is(err, machine.ErrNoRoom)
	if noRoom {
		g.gates.opts.Logger.Warn("no room to wake a machine", "app", g.app, "machine", id, "error", err)
	} else if hostFailed && g.gates.ctx.Err() == nil {
		g.gates.opts.Logger.Error("wake failed", "app", g.app, "machine", id, "error", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	s.call = noCall
	if hostFailed {
		s.wakeFailedAt = time.Now()
		s.noRoom = noRoom
		s.abandonTrace(err.Error())
	}
	g.reconcileLocked()
}

// reportWake records a wake in the background, so as not to delay the requests that waited for it.
func (gs *Gates) reportWake(wake Wake) {
	gs.tasks.Go(func() {
		gs.wakeSeconds.WithLabelValues(string(wake.From)).Observe(wake.Took.Seconds())
		gs.opts.Logger.Info("machine woke", "app", wake.App, "machine", wake.Machine, "from", wake.From, "took", wake.Took.String())
		if gs.opts.OnWake != nil {
			gs.opts.OnWake(wake)
		}
	})
}

// wakeForPinnedLocked does what wakeLocked does for each group of pinned waiters.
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

// unmetLocked counts the waiters with this Want that no running or starting machine has room for under its soft limit.
func (g *Gate) unmetLocked(want admission.Want) int {
	unmet := g.pinnedByWant[want]
	for _, s := range g.slots {
		if want.Matches(s.status.ID) && s.upOrStarting() {
			unmet -= max(s.soft-s.inFlight, 0)
		}
	}
	return unmet
}
