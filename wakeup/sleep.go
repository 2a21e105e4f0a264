package wakeup

import (
	"context"
	"errors"
	"slices"
	"time"

	"rouse/internal/machine"
)

const (
	// sleepTurnTimeout is short because a machine takes no requests meanwhile,
	// and one that is busy with an update may be serving well.
	sleepTurnTimeout = 50 * time.Millisecond
	sleepRetry       = time.Second
	// bootAllowance keeps a short idle time from ending a slow boot.
	bootAllowance = 2 * time.Minute
)

// bedtime returns when and how the machine would next be put to sleep if no
// more requests came, or the zero time if it would not.
func (s *slot) bedtime(now time.Time) (at time.Time, how machine.Autostop) {
	how = s.service.Autostop
	switch state := s.status.State; {
	case state == machine.Suspended && s.wake.StopAfter > 0:
		at, how = s.status.Since.Add(s.wake.StopAfter.Std()), machine.AutostopStop
	case state != machine.Started || how == machine.AutostopOff:
		return time.Time{}, how
	case s.inFlight > 0:
		at = now.Add(s.wake.Idle.Std())
	case !s.status.Booted:
		at, how = s.quietSince.Add(max(s.wake.Idle.Std(), bootAllowance)), machine.AutostopStop
	case !s.status.Ready():
		// A resume would bring back whatever ails it.
		at, how = s.quietSince.Add(s.wake.Idle.Std()), machine.AutostopStop
	default:
		at = s.quietSince.Add(s.wake.Idle.Std())
	}
	return later(at, s.sleepAfter), how
}

// sleepLocked puts the machines whose time has come to sleep, newest first. A
// machine stops taking requests here, under the lock that admits them, so a
// request either keeps it awake or waits for the next wake.
func (g *Gate) sleepLocked(now time.Time) {
	if g.queue.Len() > 0 {
		return
	}
	for _, s := range slices.Backward(g.slots) {
		at, how := s.bedtime(now)
		if at.IsZero() || at.After(now) || s.call != noCall {
			continue
		}
		if g.keptByMinimumLocked(s) {
			continue
		}
		s.call = sleepCall
		s.closeEndpoint()
		id, epoch := s.status.ID, s.status.Epoch
		g.gates.spawn(func() { g.sleep(s, id, epoch, how) })
	}
}

// keptByMinimumLocked applies min_machines_running, which holds in the primary
// region only.
func (g *Gate) keptByMinimumLocked(s *slot) bool {
	primary := s.status.Config.Env[machine.EnvPrimaryRegion]
	if s.status.State != machine.Started || primary != "" && primary != s.status.Region {
		return false
	}
	others := 0
	for _, other := range g.slots {
		if other != s && other.endpoint != nil {
			others++
		}
	}
	return others < s.service.MinMachinesRunning
}

func (g *Gate) sleep(s *slot, id string, epoch uint64, how machine.Autostop) {
	ctx, cancel := context.WithTimeout(g.gates.ctx, sleepTurnTimeout)
	defer cancel()
	err := g.gates.host.Sleep(ctx, id, epoch, how)
	if err != nil && !errors.Is(err, ctx.Err()) && !errors.Is(err, machine.ErrNotFound) {
		g.gates.opts.Logger.Warn("sleep failed", "app", g.app, "machine", id, "error", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	s.call = noCall
	if s.status.Epoch == epoch {
		s.sleepAfter, s.from = now.Add(sleepRetry), ""
	}
	if g.findLocked(id) == s {
		s.syncEndpoint(now)
	}
	g.reconsiderLocked()
}
