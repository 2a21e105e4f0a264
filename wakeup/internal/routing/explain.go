package routing

import (
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

// Explain returns the candidates of a request that arrived now, nearest region first, and
// marks the one that it would take. It is what `rouse why` shows.
func (r *Route) Explain() []cluster.Candidate {
	now := time.Now()
	p := r.plan.Load()
	search := r.Begin(admission.Ticket{Arrived: now, Budget: admission.NoBudget}, Steer{})
	candidates := search.candidates(nil, p, now)
	chosen := choose(candidates, p.limits.Budget.Std(), p.limits.Patience.Std())
	explained := make([]cluster.Candidate, len(candidates))
	for i := range candidates {
		c := &candidates[i]
		explained[i] = c.explain(r.router.opts.Name)
		explained[i].Chosen = c == chosen.to
		explained[i].Background = c == chosen.backgroundWake
	}
	return explained
}

func (c *candidate) explain(thisNode string) cluster.Candidate {
	shown := cluster.Candidate{Region: c.region.name, Action: c.action(), RoundTrip: machine.Duration(c.roundTrip)}
	if !c.standing.Has(admission.BelowHardLimit) && c.standing.Has(admission.Wakeable|admission.Booting) && !c.unhealthy() {
		shown.Wake = machine.Duration(c.wakeTime)
	}
	shown.Expected = shown.RoundTrip + shown.Wake
	if t := c.target; t != nil {
		shown.InFlight = int(t.inFlight.Load())
		shown.Host = thisNode
		if t.peer != nil {
			shown.Host = t.peer.Name
		}
	}
	return shown
}

// unhealthy reports whether wakeTime comes from unhealthyWakeTime, and is no measurement.
func (c *candidate) unhealthy() bool { return c.wakeTime >= unhealthyWakeTime/2 }

func (c *candidate) action() cluster.Action {
	switch {
	case c.target == nil:
		return cluster.ActionPlace
	case c.down:
		return cluster.ActionUnreachable
	case c.standing.Has(admission.BelowHardLimit):
		return cluster.ActionServe
	case c.failover:
		return cluster.ActionFailover
	case c.standing.Has(admission.Wakeable) && c.unhealthy():
		return cluster.ActionRetry
	case c.standing.Has(admission.Wakeable):
		return cluster.ActionWake
	case c.standing.Has(admission.NoRoomToWake):
		return cluster.ActionNoRoom
	}
	return cluster.ActionWait
}
