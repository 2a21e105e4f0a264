package wakeup

import (
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
)

// nudgeGap is the least time from one nudge of a host to the next.
const nudgeGap = 100 * time.Millisecond

// Nudge asks a gate for a wake that no request waits for.
type Nudge struct {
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
	if _, err := j.Next(); err == nil && j.to.region != nil {
		to := j.to // nothing repeats this, so it does not keep to nudgeGap
		r.router.tasks.Go(func() { r.wakeOrPlace(to, "it wakes with "+other) })
	}
}

// nudge has a host wake a machine, or a region place one, for requests that are
// served elsewhere meanwhile.
func (r *Route) nudge(p prospect, reason string) {
	t := p.target
	if t == nil {
		r.grow(p.region, p.known)
		return
	}
	if !t.nudging.CompareAndSwap(false, true) {
		return
	}
	r.router.tasks.Go(func() {
		defer t.nudging.Store(false)
		gap := time.After(nudgeGap)
		r.wakeOrPlace(p, reason)
		select {
		case <-gap:
		case <-r.router.ctx.Done():
		}
	})
}

func (r *Route) wakeOrPlace(p prospect, reason string) {
	if p.target == nil {
		r.grow(p.region, p.known)
		return
	}
	ctx, cancel := context.WithTimeout(r.router.ctx, wakeTurnTimeout)
	defer cancel()
	refusal := r.wakeOn(ctx, p.target, Nudge{r.app, p.failover, reason})
	if refusal == nil {
		return
	}
	p.target.correction.Store(&correction{refusal.Standing, time.Now().Add(correctionTime)})
	for _, s := range r.plan.Load().sites {
		if s.region == p.region && refusal.Standing&stranded != 0 {
			r.grow(p.region, s.machines)
		}
	}
}

func (r *Route) wakeOn(ctx context.Context, t *target, n Nudge) *Refusal {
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
func (r *Route) Wake(ctx context.Context, n Nudge) *Refusal {
	gate := r.Gate()
	if gate == nil {
		return NoMachine(r.app)
	}
	now := time.Now()
	pass, err := gate.Admit(ctx, Ticket{
		Arrived: now, Budget: NoBudget, Until: now.Add(wakeTurnTimeout), Need: NeedWake, Failover: n.Failover, Cause: &machine.WakeCause{Reason: n.Reason}, nudge: true,
	})
	if err == nil {
		pass.Release()
	}
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal
}
