package wakeup

import (
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
)

// backgroundWakeInterval is the least time from one nudge of a host to the next.
const backgroundWakeInterval = 100 * time.Millisecond

// BackgroundWake asks a gate for a wake that no request waits for.
type BackgroundWake struct {
	App      string `json:"app"`
	Failover bool   `json:"failover,omitempty"`
	Reason   string `json:"reason"`
}

// WakeFor has the machine woken that a request from another app here would go to, if that
// app may reach this one. It does not wait.
func (r *Route) WakeFor(other string) {
	if config := r.Config(); config == nil || !config.Wake.IsPublic() && !config.Wake.Allows(other) {
		return
	}
	j := r.Begin(Ticket{Arrived: time.Now(), Budget: NoBudget}, Steer{})
	defer j.End()
	if _, err := j.Next(); err == nil && j.current.region != nil {
		to := j.current // nothing repeats this, so it does not keep to backgroundWakeInterval
		r.router.tasks.Go(func() { r.wakeOrPlace(to, "it wakes with "+other) })
	}
}

// wakeInBackground has a host wake a machine, or a region place one, for requests that are
// served elsewhere meanwhile.
func (r *Route) wakeInBackground(p candidate, reason string) {
	t := p.target
	if t == nil {
		r.requestPlacement(p.region, p.knownMachines)
		return
	}
	if !t.wakingInBackground.CompareAndSwap(false, true) {
		return
	}
	r.router.tasks.Go(func() {
		defer t.wakingInBackground.Store(false)
		gap := time.After(backgroundWakeInterval)
		r.wakeOrPlace(p, reason)
		select {
		case <-gap:
		case <-r.router.ctx.Done():
		}
	})
}

func (r *Route) wakeOrPlace(p candidate, reason string) {
	if p.target == nil {
		r.requestPlacement(p.region, p.knownMachines)
		return
	}
	ctx, cancel := context.WithTimeout(r.router.ctx, WakeTimeout)
	defer cancel()
	refusal := r.wakeOn(ctx, p.target, BackgroundWake{r.app, p.failover, reason})
	if refusal == nil {
		return
	}
	p.target.correction.Store(&correction{refusal.Standing, time.Now().Add(correctionTime)})
	for _, s := range r.plan.Load().sites {
		if s.region == p.region && refusal.Standing&NoRoomToWake != 0 {
			r.requestPlacement(p.region, s.machines)
		}
	}
}

func (r *Route) wakeOn(ctx context.Context, t *target, n BackgroundWake) *Refusal {
	if t.peer == nil {
		return r.Wake(ctx, n)
	}
	refusal, err := r.router.opts.Cluster.Wake(ctx, t.peer.Name, n)
	if errors.Is(err, machine.ErrUnreachable) {
		t.peer.downUntil.Store(time.Now().Add(downTime).UnixNano())
	}
	return refusal
}

// Wake is this node's side of Cluster.Wake.
func (r *Route) Wake(ctx context.Context, n BackgroundWake) *Refusal {
	gate := r.Gate()
	if gate == nil {
		return NoMachine(r.app)
	}
	now := time.Now()
	pass, err := gate.Admit(ctx, Ticket{
		Arrived: now, Budget: NoBudget, Until: now.Add(WakeTimeout), Need: NeedWake, Failover: n.Failover, Cause: &machine.WakeCause{Reason: n.Reason}, Background: true,
	})
	if err == nil {
		pass.Release()
	}
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal
}
