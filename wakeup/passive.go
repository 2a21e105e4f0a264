package wakeup

import (
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// StepToRunning returns the step to a running machine for a request that is not to wake one or keep
// it awake. The step has no Gate or Peer if there is none.
func (r *Route) StepToRunning(arrived time.Time) Step {
	p := r.plan.Load()
	now := time.Now()
	step := Step{Ticket: Ticket{Arrived: arrived, Budget: NoBudget, Need: NeedQuiet, Until: now}}
	if p.gate != nil && p.gate.Standing(Want{}, now)&BelowHardLimit != 0 {
		step.Gate = p.gate
		return step
	}
	for _, t := range p.targets {
		if t.peer != nil && t.standing&BelowHardLimit != 0 && !t.peer.down(now) && (step.Peer == nil || t.peer.RoundTrip() < step.Peer.RoundTrip()) {
			step.Peer, step.DialLimit = t.peer, time.Second+4*t.peer.RoundTrip()
		}
	}
	return step
}

// Unservable returns why no machine could serve even if it were woken, or nil. A monitor must
// hear of that, whatever answers it while the app sleeps.
func (r *Route) Unservable() *Refusal {
	p := r.plan.Load()
	now := time.Now()
	switch reachable := slices.DeleteFunc(slices.Clone(p.targets), func(t *target) bool { return t.peer != nil && t.peer.down(now) }); {
	case len(reachable) == 0:
		return Unreachable(r.app)
	case !slices.ContainsFunc(reachable, func(t *target) bool {
		return t.hasHealthy || slices.ContainsFunc(t.primaryHosts, func(primary *Peer) bool { return primary == nil || primary.down(now) })
	}) && p.config != nil:
		return Refuse(CodeAppNotReady, "every machine of %s is crashing, failing its checks, cordoned or stopped for good: see `rouse status %[1]s`", r.app)
	}
	return nil
}

// admitPassiveLocked refuses once only such requests keep the machine from sleeping.
func (g *Gate) admitPassiveLocked(s *slot) (Pass, bool) {
	now := time.Now()
	overdue := s.service.Autostop != machine.AutostopOff && s.inFlight == s.passive && due(later(s.idleSince.Add(s.limits.Idle.Std()), s.status.AwakeUntil), now)
	if overdue && !g.keptByMinimumLocked(s.status.Spec) {
		return Pass{}, false
	}
	s.inFlight = s.inFlight + 1
	s.passive = s.passive + 1
	return Pass{Endpoint: s.endpoint, gate: g, slot: s, passive: true}, true
}

// RequestSleep lets a machine sleep as soon as its requests have finished, unless it is needed
// before then. It fails with ErrPrecondition for one that would not.
func (g *Gate) RequestSleep(id string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.findLocked(id)
	switch {
	case s == nil || s.service.Autostop == machine.AutostopOff:
		return ErrNoAutostop
	case s.endpoint == nil:
		return machine.Errorf(machine.ErrPrecondition, "the machine is not ready yet, or is going to sleep already")
	case time.Now().Before(s.status.AwakeUntil):
		return machine.Errorf(machine.ErrPrecondition, "the machine holds itself awake until %s: end its holds first", s.status.AwakeUntil.Format(time.RFC3339))
	case g.keptByMinimumLocked(s.status.Spec):
		return machine.Errorf(machine.ErrPrecondition, "the machine is kept awake by min_machines_running, or by its warm hours")
	}
	s.load.ScalingDown = true
	g.reconcileLocked()
	return nil
}

// ErrNoAutostop answers a machine that asks to sleep, and has not been allowed to.
var ErrNoAutostop = machine.Errorf(machine.ErrPrecondition, "the machine has no service with auto_stop_machines: to stop, exit with code 0")
