package wakeup

import (
	"fmt"
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// Code names a reason for a refusal. Codes reach visitors, and never change.
type Code string

// The reasons for which a request is refused.
const (
	CodeAppBusy         Code = "app_busy"
	CodeAppCrashed      Code = "app_crashed"
	CodeAppNotReady     Code = "app_not_ready"
	CodeAutostartOff    Code = "autostart_off"
	CodeHostUnreachable Code = "host_unreachable"
	CodeNoCandidate     Code = "no_candidate"
	CodeNoCapacity      Code = "no_capacity"
	CodeNoMachine       Code = "no_machine"
	CodeTooManyHeld     Code = "too_many_held"
	CodeWakeFailed      Code = "wake_failed"
	CodeWakeTimeout     Code = "wake_timeout"
)

// maxCrashesWhileHeld is how many failures in a row a held request sits through.
// An app that crashes once often starts the next time; after that, an answer
// now is worth more than one at the budget.
const maxCrashesWhileHeld = 3

// Refusal is a request that no app has seen, so it is safe to try elsewhere.
type Refusal struct {
	Code Code `json:"code"`
	// Message tells the app's owner what to do. It is fit for visitors to read.
	Message string `json:"message"`
	// RetryAt, if set, is when trying again could first help.
	RetryAt  time.Time `json:"retry_at,omitzero"`
	Standing Standing  `json:"standing"`
	// Waking is set if a machine is on its way, and nothing has gone wrong so far.
	Waking bool `json:"waking,omitempty"`
}

func (r *Refusal) Error() string { return r.Message }

func Refuse(code Code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

// NoMachine is the refusal of a host that has no machine of the app.
func NoMachine(app string) *Refusal {
	refusal := Refuse(CodeNoMachine, "%s has no machine left: run `rouse deploy`", app)
	refusal.Standing = NoMachines
	return refusal
}

func NoCandidate(app string) *Refusal {
	return Refuse(CodeNoCandidate, "%s has no machine where the request was steered to, and may place none there: see `rouse status %[1]s`", app)
}

// Unreachable is the refusal that stands for a host that cannot be asked.
func Unreachable(app string) *Refusal {
	return Refuse(CodeHostUnreachable, "the host of %s cannot be reached: see `rouse hosts`", app)
}

// Busy is the refusal of a need that a gate cannot meet at once.
func Busy(app string) *Refusal {
	return Refuse(CodeAppBusy, "no machine of %s had room in time: add machines, or allow a larger budget", app)
}

func TooManyHeld(limit int, app string) *Refusal {
	return Refuse(CodeTooManyHeld, "%d requests are already waiting for %s: add machines, or raise max_held in [wake]", limit, app)
}

// Severity decides which of a journey's refusals the visitor is told: the latest
// of the heaviest.
func (r *Refusal) Severity() int {
	switch {
	case r == nil || r.Code == CodeNoMachine:
		return 0
	case r.Code == CodeAppBusy:
		return 1
	}
	return 2
}

func (g *Gate) refuseFutileLocked() {
	for e := g.queue.Front(); e != nil; {
		w := waiterAt(e)
		e = e.Next()
		if refusal := g.futileLocked(w); refusal != nil {
			g.answerLocked(w, Pass{}, refusal)
		}
	}
}

// futileLocked refuses a request if no machine is worth its wait.
func (g *Gate) futileLocked(w *waiter) *Refusal {
	var refusal *Refusal
	for _, s := range g.slots {
		if s.status.State == machine.Destroying || s.excluded || !w.want.Matches(s.status.ID) {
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
	refusal = NoMachine(g.app)
	if i := slices.IndexFunc(g.slots, func(s *slot) bool { return s.status.Cordoned }); i >= 0 {
		refusal.Message = fmt.Sprintf("%s is cordoned: run `rouse machine uncordon %s`", g.app, g.slots[i].status.ID)
	}
	return refusal
}

func (s *slot) futile(w *waiter) *Refusal {
	status := &s.status
	sleeps := status.State.Asleep() || s.call == sleepCall || status.State == machine.Stopping || status.State == machine.Suspending
	switch {
	case s.upOrStarting():
		return nil
	case s.crashed() && time.Now().Before(status.LeasedUntil): // a deploy is about to put the old version back
		return nil
	case s.crashed() && (status.RetryAt.After(w.arrived.Add(w.budget)) ||
		status.Failures >= maxCrashesWhileHeld && status.LastExit.ExitedAt.After(w.arrived)):
		return s.crashRefusal()
	case sleeps && !s.service.Autostarts():
		return Refuse(CodeAutostartOff,
			"%s is not running, and auto_start_machines is false: run `rouse machine start %s`", status.App, status.ID)
	case s.noRoomToWake(time.Now()):
		return Refuse(CodeNoCapacity, "the host of %s has no room to wake it: see `rouse why %[1]s`", status.App)
	case status.State.Asleep() && !s.noRoom && !s.wakeFailedAt.Before(w.arrived):
		return Refuse(CodeWakeFailed, "the host could not start %s: the node's log has the cause", status.App)
	}
	return nil
}

// crashed reports whether the machine is down because its last run failed.
func (s *slot) crashed() bool {
	state := s.status.State
	return (state == machine.Restarting || state == machine.Failed) && s.status.Failures > 0 && s.status.LastExit != nil
}

func (s *slot) crashRefusal() *Refusal {
	refusal := Refuse(CodeAppCrashed, "%s %s (failure %d in a row): see `rouse logs --app %[1]s`",
		s.status.App, s.status.LastExit, s.status.Failures)
	refusal.RetryAt = s.status.RetryAt
	return refusal
}

// overBudgetLocked says why no machine had room in time, from the state of the
// one that came closest.
func (g *Gate) overBudgetLocked(w *waiter) *Refusal {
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
		if !other.excluded && w.want.Matches(other.status.ID) && (s == nil || closeness(other) > closeness(s)) {
			s = other
		}
	}
	if s == nil {
		return NoMachine(g.app)
	}
	switch failing := machine.FailingServiceCheck(s.status.Checks); {
	case s.endpoint != nil && s.inFlight < s.hard && s.dialError != nil:
		return Refuse(CodeAppNotReady, "%s was not ready within %s: %s", g.app, w.budget, s.dialError)
	case s.endpoint != nil:
		return Refuse(CodeAppBusy, "every machine of %s stayed at its hard_limit for %s: add machines, or raise the limit", g.app, w.budget)
	case s.status.Failures > 1 && s.status.LastExit != nil && !s.status.Booted: // it is only between two crashes
		return s.crashRefusal()
	case s.status.State == machine.Started && failing != nil:
		return Refuse(CodeAppNotReady, "%s was not ready within %s: %s", g.app, w.budget, failing.Output)
	case s.crashed():
		return s.crashRefusal()
	}
	return Refuse(CodeWakeTimeout, "%s was still %s after %s: try again, or allow a larger budget", g.app, s.status.State, w.budget)
}
