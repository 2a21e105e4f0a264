package gate

import (
	"fmt"
	"slices"
	"time"

	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

// maxCrashesWhileHeld is how many crashes in a row a held request waits through. An app
// that crashes once often starts the next time. After several, an error now serves the
// visitor better than the same error at the end of the budget.
const maxCrashesWhileHeld = 3

// refuseFutileLocked refuses the waiters that no machine will serve in time.
func (g *Gate) refuseFutileLocked() {
	for e := g.queue.Front(); e != nil; {
		w := waiterAt(e)
		e = e.Next()
		if refusal := g.futileLocked(w); refusal != nil {
			g.answerLocked(w, Pass{}, refusal)
		}
	}
}

// futileLocked returns a refusal if no machine will serve the waiter in time, and otherwise nil.
func (g *Gate) futileLocked(w *waiter) *admission.Refusal {
	var refusal *admission.Refusal
	for _, s := range g.slots {
		if !s.eligible(w.want) {
			continue
		}
		refusal = s.futile(w)
		if refusal == nil {
			return nil
		}
	}
	if refusal != nil {
		return refusal
	}
	refusal = admission.NoMachine(g.app)
	if i := slices.IndexFunc(g.slots, func(s *slot) bool { return s.status.Cordoned }); i >= 0 {
		refusal.Message = fmt.Sprintf("%s is cordoned: run `rouse machine uncordon %s`", g.app, g.slots[i].status.ID)
	}
	return refusal
}

// futile returns why the machine will not serve the waiter in time, or nil if it may.
func (s *slot) futile(w *waiter) *admission.Refusal {
	status := &s.status
	sleeps := status.State.Asleep() || s.call == sleepCall || status.State == machine.Stopping || status.State == machine.Suspending
	switch {
	case s.upOrStarting():
		return nil
	case s.crashed() && time.Now().Before(status.LeasedUntil): // a deploy is about to put the old version back
		return nil
	case s.crashed() && status.RetryAt.After(w.arrived.Add(w.budget)):
		return s.crashRefusal()
	case s.crashed() && status.Failures >= maxCrashesWhileHeld && status.LastExit.ExitedAt.After(w.arrived):
		return s.crashRefusal()
	case sleeps && !s.service.Autostarts():
		return admission.Refuse(admission.CodeAutostartOff,
			"%s is not running, and auto_start_machines is false: run `rouse machine start %s`", status.App, status.ID)
	case s.noRoomToWake(time.Now()):
		return admission.Refuse(admission.CodeNoCapacity,
			"the host of %s has no room to wake it: see `rouse why %[1]s`", status.App)
	case status.State.Asleep() && !s.noRoom && !s.wakeFailedAt.Before(w.arrived):
		return admission.Refuse(admission.CodeWakeFailed, "the host could not start %s: the node's log has the cause", status.App)
	}
	return nil
}

// crashed reports whether the machine is down because its last run failed.
func (s *slot) crashed() bool {
	state := s.status.State
	return (state == machine.Restarting || state == machine.Failed) && s.status.Failures > 0 && s.status.LastExit != nil
}

func (s *slot) crashRefusal() *admission.Refusal {
	refusal := admission.Refuse(admission.CodeAppCrashed, "%s %s (failure %d in a row): see `rouse logs --app %[1]s`",
		s.status.App, s.status.LastExit, s.status.Failures)
	refusal.RetryAt = s.status.RetryAt
	return refusal
}

// overBudgetLocked says why no machine had room in time, from the state of the
// machine that came closest to serving.
func (g *Gate) overBudgetLocked(w *waiter) *admission.Refusal {
	closeness := func(s *slot) int {
		switch {
		case s.endpoint != nil:
			return 3
		case s.status.State == machine.Started:
			return 2
		case s.crashed():
			return 1
		}
		return 0
	}
	var s *slot
	for _, other := range g.slots {
		if !other.excluded() && w.want.Matches(other.status.ID) && (s == nil || closeness(other) > closeness(s)) {
			s = other
		}
	}
	if s == nil {
		return admission.NoMachine(g.app)
	}
	switch failing := machine.FailingServiceCheck(s.status.Checks); {
	case s.endpoint != nil && s.inFlight < s.hard && s.dialError != nil:
		return admission.Refuse(admission.CodeAppNotReady, "%s was not ready within %s: %s", g.app, w.budget, s.dialError)
	case s.endpoint != nil:
		return admission.Refuse(admission.CodeAppBusy,
			"every machine of %s stayed at its hard_limit for %s: add machines, or raise the limit", g.app, w.budget)
	case s.status.Failures > 1 && s.status.LastExit != nil && !s.status.Booted: // it runs, but only between two crashes
		return s.crashRefusal()
	case s.status.State == machine.Started && failing != nil:
		return admission.Refuse(admission.CodeAppNotReady, "%s was not ready within %s: %s", g.app, w.budget, failing.ForVisitors())
	case s.crashed():
		return s.crashRefusal()
	}
	return admission.Refuse(admission.CodeWakeTimeout,
		"%s was still %s after %s: try again, or allow a larger budget", g.app, s.status.State, w.budget)
}
