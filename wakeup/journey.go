package wakeup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// correctionTime is how long a refusal stands for the requests that follow.
	correctionTime = 250 * time.Millisecond
	// downTime is how long a host that took no connection is the last resort, and
	// retryPause how long a request waits before it tries such hosts again.
	downTime   = time.Second
	retryPause = 50 * time.Millisecond
)

// FromPlaced is the Step.From of a request that waited for a machine to be placed.
const FromPlaced = "placed"

// Journey is one request's search for a machine. It goes in rounds: within one,
// no gate is asked the same thing twice, so the search always ends.
type Journey struct {
	route  *Route
	ticket Ticket
	steer  Steer

	// said and grown hold what this round has tried.
	said  []said
	grown []*region
	// again is set if another round is worth the wait, and spent once the budget
	// allows no more waiting.
	again, spent bool
	from         string
	refusal      *Refusal

	to   prospect
	step Step
}

// said is a gate's latest answer, and all that it has been asked.
type said struct {
	by              *usage
	standing, asked Standing
}

// Step is what to do next: pass Gate, or go to Peer's gate, or else call Wait.
type Step struct {
	Gate   *Gate
	Peer   *Peer
	Ticket Ticket
	// DialLimit is how long a connection to Peer may take.
	DialLimit time.Duration
	// Hasty is set if the visitor's own budget has shortened that.
	Hasty bool
	// From is set if the request has been held already, and says for what.
	From string
}

// Begin starts a journey, which needs End.
func (r *Route) Begin(ticket Ticket, steer Steer) Journey {
	if steer.Preferred {
		waited := time.Since(ticket.Arrived)
		ticket.Budget = waited + max(min(ticket.Budget, r.plan.Load().limits.Budget.Std())-waited, 0)/2
	}
	ticket.Want = steer.Want
	return Journey{route: r, ticket: ticket, steer: steer}
}

// Next returns the next step, or the refusal that ends the journey.
func (j *Journey) Next() (Step, error) {
	p := j.route.plan.Load()
	now := time.Now()
	waited := now.Sub(j.ticket.Arrived)
	left := min(j.ticket.Budget, p.limits.Budget.Std()) - waited
	var few [8]prospect
	prospects := j.prospects(few[:0], p, now)
	c := choose(prospects, left, p.limits.Patience.Std()-waited)
	if c.nudge != nil && !j.steer.choosy() {
		j.route.nudge(*c.nudge, "requests were being served farther away")
	}
	j.step = Step{Ticket: j.ticket, From: j.from}
	j.step.Ticket.Until = now.Add(min(left, retryPause))
	if c.to == nil {
		j.to = prospect{}
		if j.again && !j.spent && left > 0 {
			return j.step, nil
		}
		return Step{}, j.finalRefusal()
	}
	j.to = *c.to
	hold := left - j.to.roundTrip
	dial := left
	if c.limit > 0 {
		hold = min(hold, c.limit)
	}
	if len(prospects) > 1 {
		hold = min(hold, c.turn(prospects, waited))
		dial = left / 2
	} else if !j.spent && j.to.target != nil {
		c.need = NeedAny // with nowhere else to go, one round trip settles it
	}
	j.step.Ticket.Need = c.need
	j.step.Ticket.Until = now.Add(max(hold, 0))
	if t := j.to.target; t != nil {
		t.inFlight.Add(1)
		if len(prospects) > 1 && t.peer != nil && t.peer.Lost() {
			dial = 0 // it is a last resort, and another host may be about to serve
		}
		j.step.DialLimit = min(j.to.dialLimit(), max(dial, 3*j.to.roundTrip+retryPause))
		j.step.Hasty = j.ticket.Budget < p.limits.Budget.Std() && j.step.DialLimit < j.to.dialLimit()
		j.step.Ticket.Failover = j.to.failover && c.need.Waits()
		j.step.Peer = t.peer
		if t.peer == nil {
			j.step.Gate = p.gate
		}
	}
	return j.step, nil
}

// dialLimit covers a connection and the proofs of the key, with much to spare.
func (p *prospect) dialLimit() time.Duration { return time.Second + 4*p.roundTrip }

// Wait carries out a step that goes to no gate: it waits for a placement, or for
// hosts to come back.
func (j *Journey) Wait(ctx context.Context) error {
	r := j.route
	limit := j.route.plan.Load().limits.MaxHeld
	defer r.waiting.Add(-1)
	if r.waiting.Add(1) > int64(limit) && !j.ticket.Again {
		j.spent = true
		return tooManyHeld(limit, r.app)
	}
	j.ticket.Again = true
	timer := time.NewTimer(time.Until(j.step.Ticket.Until))
	defer timer.Stop()
	var g *growth
	var placed <-chan struct{}
	if j.to.region != nil {
		g = r.grow(j.to.region, j.to.known)
		j.grown = append(j.grown, j.to.region)
		placed = g.done
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-placed:
		if g.refusal == nil {
			j.said = j.said[:0]
			j.from = FromPlaced
			return errLookAgain
		}
		return g.refusal
	case <-timer.C:
	}
	j.newRound()
	if g == nil {
		return errLookAgain
	}
	refusal := refuse(CodeWakeTimeout, "a machine of %s was still being placed in %s: try again, or allow a larger budget", r.app, j.to.region.name)
	refusal.Waking = true
	return refusal
}

var errLookAgain = errors.New("look again")

// Continue takes the outcome of a step, and reports whether there is another.
// That is so only after a refusal, which no app has seen.
func (j *Journey) Continue(outcome error) bool {
	t := j.to.target
	j.End()
	refusal, refused := errors.AsType[*Refusal](outcome)
	if !refused {
		return errors.Is(outcome, errLookAgain)
	}
	now := time.Now()
	need := j.step.Ticket.Need
	if refusal.weight() >= j.refusal.weight() {
		j.refusal = refusal
	}
	appBudget := j.route.plan.Load().limits.Budget.Std()
	held := need.Waits() && !now.Before(j.step.Ticket.Until)
	if held {
		j.from = cmp.Or(j.from, FromBusy)
	}
	if !j.spent && need.Waits() && now.Sub(j.ticket.Arrived)+j.to.roundTrip >= min(j.ticket.Budget, appBudget) {
		j.spent = true
		j.newRound() // machines that were busy get a last question
	}
	if j.step.Ticket.Failover && refusal.Standing&gone != 0 { // the standby's host may yet agree
		j.again, j.refusal = true, Unreachable(j.route.app)
	}
	switch {
	case t == nil:
	case refusal.Code == CodeHostUnreachable:
		if t.peer != nil && !j.step.Hasty {
			t.peer.downUntil.Store(now.Add(downTime).UnixNano())
		}
		j.again = !j.steer.Preferred
		j.note(t, 0, NeedAny)
	case !j.spent && refusal.Standing&waitable != 0 && (held || need == NeedAny):
		j.ticket.Again = true // its turn in that line is over, and it keeps its place
		j.newRound()
	default:
		if !j.steer.choosy() && (!need.Waits() || refusal.Standing&(stranded|gone) != 0) { // otherwise the request itself may be the cause
			t.correction.Store(&correction{refusal.Standing, now.Add(correctionTime)})
		}
		j.note(t, refusal.Standing, need)
	}
	return true
}

// End stops counting the request at its host. It may be called again.
func (j *Journey) End() {
	if j.to.target != nil {
		j.to.target.inFlight.Add(-1)
		j.to.target = nil
	}
}

func (j *Journey) newRound() {
	j.said = j.said[:0]
	j.grown = j.grown[:0]
	j.again = false
}

func (j *Journey) saidBy(t *target) *said {
	if i := slices.IndexFunc(j.said, func(s said) bool { return s.by == t.usage }); i >= 0 {
		return &j.said[i]
	}
	return nil
}

func (j *Journey) note(t *target, standing Standing, need Need) {
	if s := j.saidBy(t); s != nil {
		s.standing, s.asked = standing, s.asked|need.asks()
	} else {
		j.said = append(j.said, said{t.usage, standing, need.asks()})
	}
}

func (j *Journey) finalRefusal() *Refusal {
	if j.steer.limits() && j.refusal.weight() == 0 {
		return noCandidate(j.route.app)
	} else if j.refusal == nil {
		return NoMachine(j.route.app)
	}
	return j.refusal
}
