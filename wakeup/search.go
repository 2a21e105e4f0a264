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

// Search is one request's search for a machine. It goes in rounds: within one,
// no gate is asked the same thing twice, so the search always ends.
type Search struct {
	route  *Route
	ticket Ticket
	steer  Steer

	// answers and grown hold what this round has tried.
	answers  []gateAnswer
	placedIn []*region
	// anotherRound is set if another round is worth the wait, and spent once the budget
	// allows no more waiting.
	anotherRound, budgetSpent bool
	waitedFor                 string
	refusal                   *Refusal

	current candidate
	step    Step
}

// gateAnswer is a gate's latest answer, and all that it has been asked.
type gateAnswer struct {
	host            *hostUsage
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
func (r *Route) Begin(ticket Ticket, steer Steer) Search {
	if steer.Preferred {
		waited := time.Since(ticket.Arrived)
		ticket.Budget = waited + max(min(ticket.Budget, r.plan.Load().limits.Budget.Std())-waited, 0)/2
	}
	ticket.Want = steer.Want
	return Search{route: r, ticket: ticket, steer: steer}
}

// Next returns the next step, or the refusal that ends the journey.
func (j *Search) Next() (Step, error) {
	p := j.route.plan.Load()
	now := time.Now()
	waited := now.Sub(j.ticket.Arrived)
	left := min(j.ticket.Budget, p.limits.Budget.Std()) - waited
	var few [8]candidate
	prospects := j.candidates(few[:0], p, now)
	c := choose(prospects, left, p.limits.Patience.Std()-waited)
	if c.backgroundWake != nil && !j.steer.Pinned() {
		j.route.wakeInBackground(*c.backgroundWake, "requests were being served farther away")
	}
	j.step = Step{Ticket: j.ticket, From: j.waitedFor}
	j.step.Ticket.Until = now.Add(min(left, retryPause))
	if c.to == nil {
		j.current = candidate{}
		if j.anotherRound && !j.budgetSpent && left > 0 {
			return j.step, nil
		}
		return Step{}, j.finalRefusal()
	}
	j.current = *c.to
	hold := left - j.current.roundTrip
	dial := left
	if c.maxHold > 0 {
		hold = min(hold, c.maxHold)
	}
	if len(prospects) > 1 {
		hold = min(hold, c.holdTime(prospects, waited))
		dial = left / 2
	} else if !j.budgetSpent && j.current.target != nil {
		c.need = NeedAny // with nowhere else to go, one round trip settles it
	}
	j.step.Ticket.Need = c.need
	j.step.Ticket.Until = now.Add(max(hold, 0))
	if t := j.current.target; t != nil {
		t.inFlight.Add(1)
		if len(prospects) > 1 && t.peer != nil && t.peer.Lost() {
			dial = 0 // it is a last resort, and another host may be about to serve
		}
		j.step.DialLimit = min(j.current.dialLimit(), max(dial, 3*j.current.roundTrip+retryPause))
		j.step.Hasty = j.ticket.Budget < p.limits.Budget.Std() && j.step.DialLimit < j.current.dialLimit()
		j.step.Ticket.Failover = j.current.failover && c.need.Waits()
		j.step.Peer = t.peer
		if t.peer == nil {
			j.step.Gate = p.gate
		}
	}
	return j.step, nil
}

// dialLimit covers a connection and the proofs of the key, with much to spare.
func (p *candidate) dialLimit() time.Duration { return time.Second + 4*p.roundTrip }

// Wait carries out a step that goes to no gate: it waits for a placement, or for
// hosts to come back.
func (j *Search) Wait(ctx context.Context) error {
	r := j.route
	limit := j.route.plan.Load().limits.MaxHeld
	defer r.held.Add(-1)
	if r.held.Add(1) > int64(limit) && !j.ticket.Again {
		j.budgetSpent = true
		return TooManyHeld(limit, r.app)
	}
	j.ticket.Again = true
	timer := time.NewTimer(time.Until(j.step.Ticket.Until))
	defer timer.Stop()
	var g *placement
	var placed <-chan struct{}
	if j.current.region != nil {
		g = r.requestPlacement(j.current.region, j.current.knownMachines)
		j.placedIn = append(j.placedIn, j.current.region)
		placed = g.done
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-placed:
		if g.refusal == nil {
			j.answers = j.answers[:0]
			j.waitedFor = FromPlaced
			return errLookAgain
		}
		return g.refusal
	case <-timer.C:
	}
	j.newRound()
	if g == nil {
		return errLookAgain
	}
	refusal := Refuse(CodeWakeTimeout, "a machine of %s was still being placed in %s: try again, or allow a larger budget", r.app, j.current.region.name)
	refusal.Waking = true
	return refusal
}

var errLookAgain = errors.New("look again")

// Continue takes the outcome of a step, and reports whether there is another.
// That is so only after a refusal, which no app has seen.
func (j *Search) Continue(outcome error) bool {
	t := j.current.target
	j.End()
	refusal, refused := errors.AsType[*Refusal](outcome)
	if !refused {
		return errors.Is(outcome, errLookAgain)
	}
	now := time.Now()
	need := j.step.Ticket.Need
	if refusal.Severity() >= j.refusal.Severity() {
		j.refusal = refusal
	}
	appBudget := j.route.plan.Load().limits.Budget.Std()
	held := need.Waits() && !now.Before(j.step.Ticket.Until)
	if held {
		j.waitedFor = cmp.Or(j.waitedFor, FromBusy)
	}
	if !j.budgetSpent && need.Waits() && now.Sub(j.ticket.Arrived)+j.current.roundTrip >= min(j.ticket.Budget, appBudget) {
		j.budgetSpent = true
		j.newRound() // machines that were busy get a last question
	}
	if j.step.Ticket.Failover && refusal.Standing&NoMachines != 0 { // the standby's host may yet agree
		j.anotherRound, j.refusal = true, Unreachable(j.route.app)
	}
	switch {
	case t == nil:
	case refusal.Code == CodeHostUnreachable:
		if t.peer != nil && !j.step.Hasty {
			t.peer.downUntil.Store(now.Add(downTime).UnixNano())
		}
		j.anotherRound = !j.steer.Preferred
		j.recordAnswer(t, 0, NeedAny)
	case !j.budgetSpent && refusal.Standing&Waitable != 0 && (held || need == NeedAny):
		j.ticket.Again = true // its turn in that line is over, and it keeps its place
		j.newRound()
	default:
		if !j.steer.Pinned() && (!need.Waits() || refusal.Standing&(NoRoomToWake|NoMachines) != 0) { // otherwise the request itself may be the cause
			t.correction.Store(&correction{refusal.Standing, now.Add(correctionTime)})
		}
		j.recordAnswer(t, refusal.Standing, need)
	}
	return true
}

// End stops counting the request at its host. It may be called again.
func (j *Search) End() {
	if j.current.target != nil {
		j.current.target.inFlight.Add(-1)
		j.current.target = nil
	}
}

func (j *Search) newRound() {
	j.answers = j.answers[:0]
	j.placedIn = j.placedIn[:0]
	j.anotherRound = false
}

func (j *Search) answerOf(t *target) *gateAnswer {
	if i := slices.IndexFunc(j.answers, func(s gateAnswer) bool { return s.host == t.hostUsage }); i >= 0 {
		return &j.answers[i]
	}
	return nil
}

func (j *Search) recordAnswer(t *target, standing Standing, need Need) {
	if s := j.answerOf(t); s != nil {
		s.standing, s.asked = standing, s.asked|need.DependsOn()
	} else {
		j.answers = append(j.answers, gateAnswer{t.hostUsage, standing, need.DependsOn()})
	}
}

func (j *Search) finalRefusal() *Refusal {
	if j.steer.constrains() && j.refusal.Severity() == 0 {
		return NoCandidate(j.route.app)
	} else if j.refusal == nil {
		return NoMachine(j.route.app)
	}
	return j.refusal
}
