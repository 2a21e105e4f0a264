package wakeup

import (
	"context"
	"slices"
	"sync"
	"time"

	"rouse/internal/model/machine"
)

// minIdleToEvict is how long a running machine must have had no request to count as
// idle. One under steady traffic has none for much of the time.
const minIdleToEvict = time.Second

// evictionCandidate is a machine that could be stopped early.
type evictionCandidate struct {
	gate      *Gate
	slot      *slot
	idleSince time.Time
	reserved  machine.Resources
}

// Reclaimable returns what idle machines hold that MakeRoom could free.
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

// evictionCandidates returns them longest-idle first.
func (gs *Gates) evictionCandidates(except string) (idlers []evictionCandidate) {
	now := time.Now()
	for _, g := range gs.all() {
		g.mu.Lock()
		for _, s := range g.slots {
			if s.status.ID != except && g.evictableLocked(s, now) {
				idlers = append(idlers, evictionCandidate{g, s, s.usedAt, s.status.Config.Guest.Reserves(s.status.State, s.status.FreedMB)})
			}
		}
		g.mu.Unlock()
	}
	slices.SortFunc(idlers, func(a, b evictionCandidate) int { return a.idleSince.Compare(b.idleSince) })
	return idlers
}

// evictableLocked takes only a machine whose owner lets it sleep and wake.
func (g *Gate) evictableLocked(s *slot, now time.Time) bool {
	if s.service.Autostop == machine.AutostopOff || !s.service.Autostarts() || s.call != noCall || s.inFlight > 0 || g.queue.Len() > 0 {
		return false
	}
	return s.status.State == machine.Suspended ||
		s.endpoint != nil && now.Sub(s.usedAt) >= minIdleToEvict && !now.Before(s.status.AwakeUntil) && !g.keptByMinimumLocked(s.status.Spec)
}

// evict stops a machine, unless it has been used since it was chosen. It is
// never only suspended, which would free no memory.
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
