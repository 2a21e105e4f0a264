package routing

import (
	"fmt"
	"time"

	"rouse/internal/base/plaintext"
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
		if explained[i].Chosen {
			explained[i].Reason = chosen.reason(p.limits)
		}
	}
	return explained
}

// reason puts a choice into words.
func (c choice) reason(limits machine.Wake) string {
	show := plaintext.Milliseconds
	region := c.to.region.name
	switch passed := c.passedOver; {
	case passed != nil && passed.unhealthy():
		return fmt.Sprintf("%s serves, since the machines in %s have been failing.", region, passed.region.name)
	case passed != nil && passed.expected() > c.expected()+limits.Patience.Std():
		return fmt.Sprintf("%s serves in %s, since %s would take %s, which is longer by more than patience.",
			region, show(c.expected()), passed.region.name, show(passed.expected()))
	case passed != nil:
		return fmt.Sprintf("%s serves in %s, since waiting %s for %s would put the budget at risk.",
			region, show(c.expected()), show(passed.expected()), passed.region.name)
	case c.to.failover && c.need.Waits():
		return fmt.Sprintf("The standby in %s serves, since its primary is lost or is still booting.", region)
	case !c.need.Waits():
		return fmt.Sprintf("%s is the nearest region that can serve, and has a machine running.", region)
	case !c.to.standing.Has(admission.Wakeable | admission.Booting):
		return "No machine has room, so the request waits in a queue."
	case c.maxHold > 0:
		return fmt.Sprintf("%s is the nearest, and no other region is quicker by more than patience. After %s the request would go elsewhere.", region, show(c.maxHold))
	}
	return fmt.Sprintf("%s is the nearest, and no other region is known to be quicker.", region)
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
