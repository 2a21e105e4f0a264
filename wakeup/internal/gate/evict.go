package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"rouse/internal/model/machine"
)

// minIdleToEvict is how long a running machine must have had no request before it may
// be evicted. A machine under steady traffic has no request in flight for much of the time.
const minIdleToEvict = time.Second

// evictionCandidate is an idle machine that could be stopped early, to make room for another.
type evictionCandidate struct {
	gate      *Gate
	slot      *slot
	idleSince time.Time
	reserved  machine.Resources
}

// Reclaimable returns the resources of idle machines, which MakeRoom could free.
func (gs *Gates) Reclaimable() (total machine.Resources) {
	for _, m := range gs.evictionCandidates("") {
		total = total.Plus(m.reserved)
	}
	return total
}

// MakeRoom stops the longest-idle machines, other than the one with the given
// id, to free what is short. It stops none, and returns false, if they would
// not suffice.
func (gs *Gates) MakeRoom(ctx context.Context, short machine.Resources, id string) bool {
	var chosen []evictionCandidate
	for _, m := range gs.evictionCandidates(id) {
		if left := short.Minus(m.reserved); left != short {
			chosen = append(chosen, m)
			short = left
		}
	}
	if short != (machine.Resources{}) {
		return false
	}
	var stopping sync.WaitGroup
	for _, m := range chosen {
		stopping.Go(func() { m.gate.evict(ctx, m.slot) })
	}
	stopping.Wait()
	return true
}

// evictionCandidates returns the longest-idle machine first.
func (gs *Gates) evictionCandidates(except string) (idle []evictionCandidate) {
	now := time.Now()
	for _, g := range gs.all() {
		g.mu.Lock()
		for _, s := range g.slots {
			if s.status.ID != except && g.evictableLocked(s, now) {
				reserved := s.status.Config.Guest.Reserves(s.status.State, s.status.FreedMB)
				idle = append(idle, evictionCandidate{g, s, s.usedAt, reserved})
			}
		}
		g.mu.Unlock()
	}
	slices.SortFunc(idle, func(a, b evictionCandidate) int { return a.idleSince.Compare(b.idleSince) })
	return idle
}

// evictableLocked reports whether a machine is idle, and its owner lets it sleep and wake.
func (g *Gate) evictableLocked(s *slot, now time.Time) bool {
	switch {
	case s.service.Autostop == machine.AutostopOff, !s.service.Autostarts():
		return false
	case s.call != noCall, s.inFlight > 0, g.queue.Len() > 0:
		return false
	case s.status.State == machine.Suspended:
		return true
	case s.endpoint == nil, now.Sub(s.usedAt) < minIdleToEvict, now.Before(s.status.AwakeUntil):
		return false
	}
	return !g.keptByMinimumLocked(s.status.Spec)
}

// evict stops a machine, unless it has been used since it was chosen. It never
// only suspends the machine, which would free no memory.
func (g *Gate) evict(ctx context.Context, s *slot) {
	g.mu.Lock()
	if ctx.Err() != nil || g.findLocked(s.status.ID) != s || !g.evictableLocked(s, time.Now()) {
		g.mu.Unlock()
		return
	}
	g.gates.opts.Logger.Info("an idle machine is stopped early, to make room", "app", g.app, "machine", s.status.ID)
	sleep := g.beginSleepLocked(s, machine.AutostopStop)
	g.mu.Unlock()
	sleep()
}
