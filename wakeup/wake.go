package wakeup

import (
	"cmp"
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
)

const (
	// WakeTimeout lets a wake wait out a long stop or update.
	WakeTimeout = 20 * time.Minute
	// wakeRetry is the pause after the host itself failed to start a machine.
	wakeRetry = 250 * time.Millisecond
)

// wakeLocked wakes sleepers until the soft limits of the machines that are up,
// or on their way, cover the requests in flight and in line.
func (g *Gate) wakeLocked(now time.Time) {
	g.wakeForPinnedLocked(now)
	unmet := max(g.unpinnedWaitersLocked(), min(g.backgroundWakes, 1))
	for _, s := range g.slots {
		if s.upOrStarting() {
			unmet += s.inFlight - s.soft
		}
	}
	for unmet > 0 {
		if g.cancelScaleDownLocked(Want{}) {
			g.admitWaitersLocked()
			g.wakeLocked(now)
			return
		}
		s := g.wakeOneLocked(Want{}, now)
		if s == nil {
			return
		}
		unmet -= s.soft
	}
}

// wakeOneLocked returns nil if there is none to wake.
func (g *Gate) wakeOneLocked(want Want, now time.Time) *slot {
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
	s.trace = g.gates.traces.begin(&s.status, string(cmp.Or(s.sleptAs, machine.Stopped)), cause, arrived)
	s.trace.mark(phaseRoute, now)
}

// cancelSuspendLocked calls back a machine that is writing its snapshot, which is
// quicker than any wake.
func (g *Gate) cancelSuspendLocked(want Want) *slot {
	for _, s := range g.slots {
		if s.status.State == machine.Suspending && !s.suspendCancelled && !s.excluded && s.service.Autostarts() && want.Matches(s.status.ID) {
			s.suspendCancelled = true
			id := s.status.ID
			g.gates.tasks.Go(func() { g.gates.host.CancelSuspend(id) })
			return s
		}
	}
	return nil
}

// bestSleeperLocked prefers a machine that has not been failing, and then one
// that only needs resuming.
func (g *Gate) bestSleeperLocked(want Want, now time.Time) (best *slot) {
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
	return s.status.State.Asleep() && s.call == noCall && !s.excluded && s.service.Autostarts() && !now.Before(s.wakeAllowedAt())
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
	// The status tells of a program that would not run and a machine that has gone.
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

// reportWake tells of a wake without holding up the requests that waited for it.
func (gs *Gates) reportWake(wake Wake) {
	gs.tasks.Go(func() {
		gs.wakeSeconds.WithLabelValues(string(wake.From)).Observe(wake.Took.Seconds())
		gs.opts.Logger.Info("machine woke", "app", wake.App, "machine", wake.Machine, "from", wake.From, "took", wake.Took.String())
		if gs.opts.OnWake != nil {
			gs.opts.OnWake(wake)
		}
	})
}
