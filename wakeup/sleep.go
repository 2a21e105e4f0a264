package wakeup

import (
	"context"
	"errors"
	"slices"
	"time"

	"rouse/internal/model/machine"
)

const (
	// sleepLockTimeout is short because a machine takes no requests meanwhile,
	// and one that is busy with an update may be serving well.
	sleepLockTimeout = 50 * time.Millisecond
	sleepRetry       = time.Second
	// bootAllowance keeps a short idle time from ending a slow boot.
	bootAllowance = 2 * time.Minute
)

// sleepAt returns when and how the machine would next be put to sleep if no
// more requests came, or the zero time if it would not.
func (s *slot) sleepAt(now time.Time) (at time.Time, how machine.Autostop) {
	how = s.service.Autostop
	switch state := s.status.State; {
	case state == machine.Suspended && s.limits.StopAfter > 0:
		at = s.status.Since.Add(s.limits.StopAfter.Std())
		how = machine.AutostopStop
	case state != machine.Started || how == machine.AutostopOff:
		return time.Time{}, how
	case s.inFlight > s.passive, s.inFlight > 0 && s.load.ScalingDown:
		at = now.Add(s.limits.Idle.Std())
	case s.load.ScalingDown:
		at = s.idleSince
	case !s.status.Booted:
		at = s.idleSince.Add(max(s.limits.Idle.Std(), bootAllowance))
		how = machine.AutostopStop
	case !s.status.Ready():
		// A resume would bring back whatever ails it.
		at = s.idleSince.Add(s.limits.Idle.Std())
		how = machine.AutostopStop
	default:
		at = s.idleSince.Add(s.limits.Idle.Std())
	}
	if s.status.State == machine.Started {
		at = later(at, s.status.AwakeUntil)
	}
	return later(at, s.sleepRetryAt), how
}

// sleepLocked puts the machines whose time has come to sleep, newest first. A
// machine stops taking requests here, under the lock that admits them, so a
// request either keeps it awake or waits for the next wake.
func (g *Gate) sleepLocked(now time.Time) {
	if g.queue.Len() > 0 {
		return
	}
	for _, s := range slices.Backward(g.slots) {
		at, how := s.sleepAt(now)
		switch {
		case s.call != noCall:
		case due(s.destroyAt(), now) && s.status.ID != g.oldestLocked().ID: // the last machine holds the app's config
			g.gates.tasks.Go(g.beginCallLocked(s, "expire", g.gates.host.Expire))
		case !due(at, now):
		case s.status.State == machine.Started && g.keptByMinimumLocked(s.status.Spec):
			s.load.ScalingDown = false
		default:
			g.gates.tasks.Go(g.beginSleepLocked(s, how))
		}
	}
}

func due(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }

// destroyAt returns when a sleeping machine that a request placed is destroyed, or
// the zero time.
func (s *slot) destroyAt() time.Time {
	if !s.status.OnDemand || !s.status.State.Asleep() {
		return time.Time{}
	}
	return later(s.status.Since.Add(s.limits.DestroyAfter.Std()), s.sleepRetryAt)
}

func (g *Gate) beginSleepLocked(s *slot, how machine.Autostop) (finish func()) {
	return g.beginCallLocked(s, "sleep", func(ctx context.Context, id string, epoch uint64) error {
		return g.gates.host.Sleep(ctx, id, epoch, how)
	})
}

// hostCall takes a machine out of use, unless it has changed state since epoch.
type hostCall func(ctx context.Context, id string, epoch uint64) error

// beginCallLocked closes a machine to requests. The caller then calls finish
// without the lock.
func (g *Gate) beginCallLocked(s *slot, what string, call hostCall) (finish func()) {
	s.call = sleepCall
	s.closeEndpoint()
	id := s.status.ID
	epoch := s.status.Epoch
	return func() { g.finishCall(s, id, epoch, what, call) }
}

func (g *Gate) finishCall(s *slot, id string, epoch uint64, what string, call hostCall) {
	ctx, cancel := context.WithTimeout(g.gates.ctx, sleepLockTimeout)
	defer cancel()
	err := call(ctx, id, epoch)
	if err != nil && !errors.Is(err, ctx.Err()) && !errors.Is(err, machine.ErrNotFound) {
		g.gates.opts.Logger.Warn(what+" failed", "app", g.app, "machine", id, "error", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	s.call = noCall
	if s.status.Epoch == epoch {
		s.sleepRetryAt = now.Add(sleepRetry)
		s.sleptAs = ""
	}
	if g.findLocked(id) == s {
		s.syncEndpoint(now)
	}
	g.reconcileLocked()
}
