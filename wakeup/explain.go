package wakeup

import (
	"time"

	"rouse/internal/model/machine"
)

// Explain returns the ways in which a request that arrived now could be served,
// nearest region first, and which it would take.
func (r *Route) Explain() []machine.Candidate {
	now, p := time.Now(), r.plan.Load()
	j := r.Begin(Ticket{Arrived: now, Budget: NoBudget}, Steer{})
	prospects := j.prospects(nil, p, now)
	c := choose(prospects, p.limits.Budget.Std(), p.limits.Patience.Std())
	ways := make([]machine.Candidate, len(prospects))
	for i := range prospects {
		pr := &prospects[i]
		way := machine.Candidate{Region: pr.region.name, Action: pr.action(), RoundTrip: machine.Duration(pr.roundTrip), Chosen: pr == c.to, Background: pr == c.nudge}
		if pr.standing&room == 0 && pr.standing&(wakeable|booting) != 0 && pr.wake < ailingWake/2 {
			way.Wake = machine.Duration(pr.wake)
		}
		if t := pr.target; t != nil {
			if way.Host, way.InFlight = r.router.opts.Name, int(t.inFlight.Load()); t.peer != nil {
				way.Host = t.peer.Name
			}
		}
		way.Expected = way.RoundTrip + way.Wake
		ways[i] = way
	}
	return ways
}

func (p *prospect) action() machine.Action {
	switch {
	case p.target == nil:
		return machine.ActionPlace
	case p.down:
		return machine.ActionUnreachable
	case p.standing&room != 0:
		return machine.ActionServe
	case p.failover:
		return machine.ActionFailover
	case p.standing&wakeable != 0 && p.wake >= ailingWake/2:
		return machine.ActionRetry
	case p.standing&wakeable != 0:
		return machine.ActionWake
	case p.standing&stranded != 0:
		return machine.ActionNoRoom
	}
	return machine.ActionWait
}
