package wakeup

import (
	"container/list"
	"context"
	"math"
	"time"

	"rouse/internal/model/machine"
)

// NoBudget is the Ticket.Budget of a request that accepts its app's own.
const NoBudget = time.Duration(math.MaxInt64)

// Ticket is a request's claim to be held.
type Ticket struct {
	Arrived time.Time
	// Budget can only lower the app's.
	Budget time.Duration
	Need   Need
	Want   Want
	// Until, if set, ends this hold before the budget does.
	Until time.Time
	// Again marks a request that has been in a line before, or was admitted and
	// could not be delivered. It keeps its place in line, even in a full one.
	Again bool
	// Failover marks a request whose edge has lost a machine that a standby here watches.
	Failover bool
	// Cause is for the trace of a wake, if the request leads to one.
	Cause *machine.WakeCause
	// Background marks a ticket that only stands for requests to come.
	Background bool
}

type waiter struct {
	arrived    time.Time
	budget     time.Duration
	need       Need
	want       Want
	background bool
	cause      *machine.WakeCause
	element    *list.Element // nil once it is answered
	answered   chan struct{}
	pass       Pass
	refusal    *Refusal
}

// TryAdmit admits a request if it need not wait.
func (g *Gate) TryAdmit(need Need, want Want) (Pass, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.tryAdmitLocked(need, want)
}

// Admit holds a request until a machine has room for it, waking one if need be.
// It fails with a *Refusal, or with ctx's error if the client has left.
func (g *Gate) Admit(ctx context.Context, t Ticket) (Pass, error) {
	if failover := g.gates.opts.Failover; t.Failover && failover != nil {
		checking, cancel := context.WithDeadline(ctx, t.Until)
		failover(checking, g.app)
		cancel()
	}
	w := g.hold(t)
	until := t.Arrived.Add(w.budget)
	if !t.Until.IsZero() && t.Until.Before(until) {
		until = t.Until
	}
	budget := time.NewTimer(time.Until(until))
	defer budget.Stop()
	select {
	case <-w.answered:
	case <-budget.C:
		g.withdraw(w)
	case <-ctx.Done():
		g.withdraw(w)
	}
	switch {
	case ctx.Err() != nil && w.refusal == nil:
		w.pass.Release()
		return Pass{}, ctx.Err()
	case ctx.Err() != nil:
		return Pass{}, ctx.Err()
	case w.refusal != nil:
		return Pass{}, w.refusal
	}
	return w.pass, nil
}

// hold answers a ticket at once, or puts it in line.
func (g *Gate) hold(t Ticket) *waiter {
	g.mu.Lock()
	defer g.mu.Unlock()
	w := &waiter{arrived: t.Arrived, budget: min(t.Budget, g.limits.Budget.Std()), need: t.Need, want: t.Want, background: t.Background, cause: t.Cause, answered: make(chan struct{})}
	now := time.Now()
	if t.Again && t.Need.Waits() && now.Sub(t.Arrived) >= w.budget {
		g.answerLocked(w, Pass{}, g.overBudgetLocked(w))
	} else if pass, ok := g.tryAdmitLocked(t.Need, t.Want); ok {
		g.answerLocked(w, pass, nil)
	} else if refusal := g.refusalToHoldLocked(w, t.Again, now); refusal != nil {
		g.answerLocked(w, Pass{}, refusal)
	} else {
		g.enqueueLocked(w)
		g.wakeLocked(now)
	}
	return w
}

func (g *Gate) refusalToHoldLocked(w *waiter, again bool, now time.Time) *Refusal {
	switch hopeless := g.futileLocked(w); {
	case hopeless != nil:
		return hopeless
	case !w.need.Waits(), w.need == NeedWake && g.standingLocked(w.want, now)&Wakeable == 0:
		return Busy(g.app)
	case g.queue.Len() >= g.limits.MaxHeld && !again:
		return TooManyHeld(g.limits.MaxHeld, g.app)
	}
	return nil
}

func (g *Gate) enqueueLocked(w *waiter) {
	g.countLocked(w, 1)
	for e := g.queue.Back(); e != nil; e = e.Prev() {
		if !waiterAt(e).arrived.After(w.arrived) {
			w.element = g.queue.InsertAfter(w, e)
			return
		}
	}
	w.element = g.queue.PushFront(w)
}

// countLocked follows a waiter into the queue, or with -1 out of it.
func (g *Gate) countLocked(w *waiter, change int) {
	switch {
	case w.background:
		g.backgroundWakes += change
	case w.want.Pinned():
		g.pinned += change
		if g.pinnedByWant == nil {
			g.pinnedByWant = map[Want]int{}
		}
		g.pinnedByWant[w.want] += change
		if g.pinnedByWant[w.want] == 0 {
			delete(g.pinnedByWant, w.want)
		}
	}
}

// unpinnedWaitersLocked counts the waiters that claim a share of whichever machine comes.
func (g *Gate) unpinnedWaitersLocked() int { return g.queue.Len() - g.backgroundWakes - g.pinned }

func waiterAt(e *list.Element) *waiter { return e.Value.(*waiter) }

// withdraw refuses w, unless it has just been answered.
func (g *Gate) withdraw(w *waiter) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.element == nil {
		return
	}
	g.answerLocked(w, Pass{}, g.overBudgetLocked(w))
	for _, s := range g.slots {
		if !s.status.Booted {
			s.idleSince = time.Now() // a boot that is wanted goes on
		}
	}
	if g.queue.Len() == 0 {
		g.reconcileLocked() // no machine sleeps while requests wait
	}
}

func (g *Gate) answerLocked(w *waiter, pass Pass, refusal *Refusal) {
	if w.element != nil {
		g.queue.Remove(w.element)
		g.countLocked(w, -1)
	}
	if refusal != nil {
		refusal = g.withStandingLocked(w, refusal)
	}
	w.element = nil
	w.pass = pass
	w.refusal = refusal
	close(w.answered)
}

func (g *Gate) tryAdmitLocked(need Need, want Want) (Pass, bool) {
	s := g.pickLocked(want)
	if s == nil || g.queue.Len() > g.pinned { // those wait for other machines
		return Pass{}, false
	}
	if need == NeedQuiet {
		return g.admitPassiveLocked(s)
	} else if s.inFlight < s.soft || need == NeedRoom {
		return g.issueLocked(s), true
	}
	if need == NeedSpare || need == NeedWake && g.standingLocked(want, time.Now())&Wakeable == 0 {
		return Pass{}, false
	}
	pass := g.issueLocked(s)
	if len(g.slots) > 1 {
		g.wakeLocked(time.Now())
	}
	return pass, true
}

func (g *Gate) admitWaitersLocked() {
	for e := g.queue.Front(); e != nil; {
		w := waiterAt(e)
		e = e.Next()
		s := g.pickLocked(w.want)
		if s == nil && w.want.Pinned() {
			continue
		} else if s == nil {
			return
		}
		pass := g.issueLocked(s)
		pass.From = FromBusy
		if s.sleptAs != "" && !s.readyAt.Before(w.arrived) {
			pass.From = string(s.sleptAs)
		}
		g.answerLocked(w, pass, nil)
	}
}

// pickLocked returns the least loaded machine with room, preferring those under
// their soft limit. Ties go to the oldest, so light traffic lets the rest sleep.
func (g *Gate) pickLocked(want Want) (best *slot) {
	for _, s := range g.slots {
		if !s.hasRoom() || !want.Matches(s.status.ID) {
			continue
		}
		if best == nil {
			best = s
		} else if under := s.inFlight < s.soft; under != (best.inFlight < best.soft) {
			if under {
				best = s
			}
		} else if s.inFlight < best.inFlight {
			best = s
		}
	}
	return best
}
