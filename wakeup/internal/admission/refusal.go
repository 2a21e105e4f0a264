package admission

import (
	"fmt"
	"time"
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

// Refusal says that a request was not admitted. No app has seen the request, so it is safe to
// try elsewhere. Between nodes a refusal travels in the Rouse-Hop field of a response.
type Refusal struct {
	Code Code `json:"code"`
	// Message tells the app's owner what to do. It is fit for visitors to read.
	Message string `json:"message"`
	// RetryAt, if set, is when trying again could first help.
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Standing is what the gate could do instead.
	Standing Standing `json:"standing"`
	// Waking is set if a machine is starting, and nothing has gone wrong so far.
	Waking bool `json:"waking,omitempty"`
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a refusal with a formatted message.
func Refuse(code Code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

// NoMachine is the refusal of a host that has no machine of the app.
func NoMachine(app string) *Refusal {
	refusal := Refuse(CodeNoMachine, "%s has no machine left: run `rouse deploy`", app)
	refusal.Standing = NoMachines
	return refusal
}

// NoCandidate is the refusal of a request that was steered to where its app has no machine.
func NoCandidate(app string) *Refusal {
	return Refuse(CodeNoCandidate,
		"%s has no machine where the request was steered to, and may place none there: see `rouse status %[1]s`", app)
}

// Unreachable is the refusal that stands for a host that cannot be asked.
func Unreachable(app string) *Refusal {
	return Refuse(CodeHostUnreachable, "the host of %s cannot be reached: see `rouse hosts`", app)
}

// Busy is the refusal of a need that a gate cannot meet at once.
func Busy(app string) *Refusal {
	return Refuse(CodeAppBusy, "no machine of %s had room in time: add machines, or allow a larger budget", app)
}

// TooManyHeld is the refusal of a request that finds max_held others waiting.
func TooManyHeld(limit int, app string) *Refusal {
	return Refuse(CodeTooManyHeld, "%d requests are already waiting for %s: add machines, or raise max_held in [wake]", limit, app)
}

// Severity ranks the refusals that one request has met. The visitor is shown the
// latest of the most severe. A nil refusal has the lowest rank.
func (r *Refusal) Severity() int {
	switch {
	case r == nil || r.Code == CodeNoMachine:
		return 0
	case r.Code == CodeAppBusy:
		return 1
	}
	return 2
}
