package wakeup

import (
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Explain returns the ways in which a request that arrived now could be served,
// nearest region first, and which it would take.
func (r *Route) Explain() []cluster.Candidate {
	now := time.Now()
	p := r.plan.Load()
	j := r.Begin(Ticket{Arrived: now, Budget: NoBudget}, Steer{})
	prospects := j.candidates(nil, p, now)
	c := choose(prospects, p.limits.Budget.Std(), p.limits.Patience.Std())
	ways := make([]cluster.Candidate, len(prospects))
	for i := range prospects {
		pr := &prospects[i]
		way := cluster.Candidate{Region: pr.region.name, Action: pr.action(), RoundTrip: machine.Duration(pr.roundTrip), Chosen: pr == c.to, Background: pr == c.backgroundWake}
		if pr.standing&BelowHardLimit == 0 && pr.standing&(Wakeable|Booting) != 0 && pr.wakeTime < unhealthyWakeTime/2 {
			way.Wake = machine.Duration(pr.wakeTime)
		}
		if t := pr.target; t != nil {
			way.Host = r.router.opts.Name
			way.InFlight = int(t.inFlight.Load())
			if t.peer != nil {
				way.Host = t.peer.Name
			}
		}
		way.Expected = way.RoundTrip + way.Wake
		ways[i] = way
	}
	return ways
}

func (p *candidate) action() cluster.Action {
	switch {
	case p.target == nil:
		return cluster.ActionPlace
	case p.down:
		return cluster.ActionUnreachable
	case p.standing&BelowHardLimit != 0:
		return cluster.ActionServe
	case p.failover:
		return cluster.ActionFailover
	case p.standing&Wakeable != 0 && p.wakeTime >= unhealthyWakeTime/2:
		return cluster.ActionRetry
	case p.standing&Wakeable != 0:
		return cluster.ActionWake
	case p.standing&NoRoomToWake != 0:
		return cluster.ActionNoRoom
	}
	return cluster.ActionWait
}
