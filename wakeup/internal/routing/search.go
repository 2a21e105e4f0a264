package routing

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"rouse/wakeup/internal/admission"
	"rouse/wakeup/internal/gate"
)

// retryPause is how long a request waits before it tries unreachable hosts again.
const retryPause = 50 * time.Millisecond

// errLookAgain is the outcome of a Wait after which the candidates may have changed.
var errLookAgain = errors.New("look again")

// Search is one request's search for a machine. The caller repeats Next, the step, and
// Continue. A search goes in rounds, and within one round no gate is asked the same thing
// twice. Only a wait begins a new round, so the budget ends every search.
type Search struct {
	route  *Route
	ticket admission.Ticket
	steer  Steer
	// request is nil unless SetRequest was called.
	request Request

	// answers and placedIn are what this round has tried.
	answers  []gateAnswer
	placedIn []*region
	// anotherRound is set if a round that finds nothing is worth repeating after a pause.
	anotherRound bool
	// budgetSpent is set once the request may be held no more.
	budgetSpent bool
	// waitedFor becomes Step.From.
	waitedFor string
	// wakeAskedOf is the host that was last asked for a wake, and wakeAskedAt when it first was.
	wakeAskedOf *hostUsage
	wakeAskedAt time.Time
	// refusal is the most severe so far, which the visitor gets if the search fails.
	refusal *admission.Refusal

	// current is the candidate that step goes to.
	current candidate
	step    Step
}

// gateAnswer is a gate's latest standing, and the bits that it has denied in this round.
type gateAnswer struct {
	host            *hostUsage
	standing, asked admission.Standing
}

// Step is what to do next: ask Gate, which is on this node, or forward the request to the
// gate on Peer, or with neither call Search.Wait.
type Step struct {
	Gate   *gate.Gate
	Peer   *Peer
	Ticket admission.Ticket
	// DialLimit is how long a connection to Peer may take.
	DialLimit time.Duration
	// Hasty is set if the visitor's own short budget has lowered DialLimit. A timeout then
	// says nothing of the host's health.
	Hasty bool
	// From is set if the request has been held already, and says for what, as Pass.From does.
	From string
}

// Begin starts a search, which needs End.
func (r *Route) Begin(ticket admission.Ticket, steer Steer) Search {
	if steer.Preferred {
		waited := time.Since(ticket.Arrived)
		left := min(ticket.Budget, r.plan.Load().limits.Budget.Std()) - waited
		ticket.Budget = waited + max(left, 0)/2
	}
	ticket.Want = steer.Want
	return Search{route: r, ticket: ticket, steer: steer}
}

// SetRequest names the request that the search is for, in case it has a machine placed.
func (s *Search) SetRequest(request Request) { s.request = request }

// Next returns the next step, or the refusal that ends the search.
func (s *Search) Next() (Step, error) {
	p := s.route.plan.Load()
	now := time.Now()
	waited := now.Sub(s.ticket.Arrived)
	left := min(s.ticket.Budget, p.limits.Budget.Std()) - waited

	var few [8]candidate // on the stack, and enough for most apps
	candidates := s.candidates(few[:0], p, now)
	chosen := choose(candidates, left, p.limits.Patience.Std()-waited)
	if chosen.backgroundWake != nil && !s.steer.Pinned() {
		s.route.wakeInBackground(*chosen.backgroundWake, "requests were being served farther away", s.request)
	}
	s.step = Step{Ticket: s.ticket, From: s.waitedFor}
	if chosen.to == nil {
		return s.pauseOrFail(left, now)
	}

	s.current = *chosen.to
	if t := s.current.target; t != nil && chosen.need == admission.NeedWake && t.hostUsage != s.wakeAskedOf {
		s.wakeAskedOf = t.hostUsage
		s.wakeAskedAt = now
	}
	alternatives := len(candidates) > 1
	hold := left - s.current.roundTrip
	if chosen.maxHold > 0 {
		hold = min(hold, chosen.maxHold)
	}
	if alternatives {
		hold = min(hold, chosen.holdTime(candidates, waited))
	} else if !s.budgetSpent && s.current.target != nil {
		chosen.need = admission.NeedAny // with nowhere else to go, one round trip settles the request
	}
	if s.current.target != nil && !s.current.failover && p.hasWarmStandby() {
		// Gossip may not yet have told this edge, or the standby's host, that the primary is booting.
		hold = min(hold, chosen.shortHoldTime(waited))
	}
	s.step.Ticket.Need = chosen.need
	s.step.Ticket.Until = now.Add(max(hold, 0))
	if s.current.target != nil {
		s.aimAtHost(p, left, alternatives)
	}
	return s.step, nil
}

// pauseOrFail is Next for a round that has no candidate left.
func (s *Search) pauseOrFail(left time.Duration, now time.Time) (Step, error) {
	s.current = candidate{}
	s.step.Ticket.Until = now.Add(min(left, retryPause))
	switch {
	case s.anotherRound && !s.budgetSpent && left > 0:
		return s.step, nil
	case s.steer.constrains() && s.refusal.Severity() == 0:
		return Step{}, admission.NoCandidate(s.route.app)
	case s.refusal == nil:
		return Step{}, s.route.noMachineKnown()
	}
	return Step{}, s.refusal
}

// aimAtHost completes a step to a gate, and counts the request at that host until End.
func (s *Search) aimAtHost(p *plan, left time.Duration, alternatives bool) {
	t := s.current.target
	t.inFlight.Add(1)
	s.step.Peer = t.peer
	if t.peer == nil {
		s.step.Gate = p.gate
	}
	s.step.Ticket.Failover = s.current.failover && s.step.Ticket.Need.Waits()

	dial := left
	if alternatives && t.peer != nil && t.peer.Lost() {
		dial = 0 // the host is a last resort, and another may be about to serve
	} else if alternatives {
		dial = left / 2
	}
	usual := dialLimit(s.current.roundTrip)
	s.step.DialLimit = min(usual, max(dial, 3*s.current.roundTrip+retryPause))
	s.step.Hasty = s.ticket.Budget < p.limits.Budget.Std() && s.step.DialLimit < usual
}

// dialLimit covers a connection and the proofs of the cluster key, with much to spare.
func dialLimit(roundTrip time.Duration) time.Duration { return time.Second + 4*roundTrip }

// Wait carries out a step that goes to no gate. It holds the request on the edge, for a
// placement or for unreachable hosts to come back.
func (s *Search) Wait(ctx context.Context) error {
	r := s.route
	limit := r.plan.Load().limits.MaxHeld
	held := r.held.Add(1)
	defer r.held.Add(-1)
	if held > int64(limit) && !s.ticket.Again {
		s.budgetSpent = true
		return admission.TooManyHeld(limit, r.app)
	}
	s.ticket.Again = true
	timer := time.NewTimer(time.Until(s.step.Ticket.Until))
	defer timer.Stop()
	var awaited *placement
	var placed <-chan struct{}
	if s.current.region != nil {
		awaited = r.requestPlacement(s.current.region, s.current.knownMachines, s.request)
		placed = awaited.done
		s.placedIn = append(s.placedIn, s.current.region)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-placed:
		if awaited.refusal != nil {
			return awaited.refusal
		}
		s.answers = s.answers[:0]
		s.waitedFor = admission.FromPlaced
		return errLookAgain
	case <-timer.C:
	}
	s.newRound()
	if awaited == nil {
		return errLookAgain
	}
	refusal := admission.Refuse(admission.CodeWakeTimeout,
		"a machine of %s was still being placed in %s: try again, or allow a larger budget", r.app, s.current.region.name)
	refusal.Waking = true
	return refusal
}

// Continue takes the outcome of a step, and reports whether to call Next again. It does
// only if no app has seen the request: after a refusal, or a Wait.
func (s *Search) Continue(outcome error) bool {
	t := s.current.target
	s.End()
	refusal, refused := errors.AsType[*admission.Refusal](outcome)
	if !refused {
		return errors.Is(outcome, errLookAgain)
	}
	if refusal.Severity() >= s.refusal.Severity() {
		s.refusal = refusal
	}
	now := time.Now()
	waits := s.step.Ticket.Need.Waits()
	heldToTheEnd := waits && !now.Before(s.step.Ticket.Until)
	if heldToTheEnd {
		s.waitedFor = cmp.Or(s.waitedFor, admission.FromBusy)
	}
	budget := min(s.ticket.Budget, s.route.plan.Load().limits.Budget.Std())
	if !s.budgetSpent && waits && now.Sub(s.ticket.Arrived)+s.current.roundTrip >= budget {
		s.budgetSpent = true
		s.newRound() // machines that were busy are asked one last time
	}
	if s.step.Ticket.Failover && refusal.Standing.Has(admission.NoMachines) { // the standby's host may yet promote it
		s.anotherRound = true
		s.refusal = admission.Unreachable(s.route.app)
	}
	if t != nil {
		s.learnFrom(t, refusal, heldToTheEnd, now)
	}
	return true
}

// learnFrom records a host's refusal for this search, and for other requests where it applies to them too.
func (s *Search) learnFrom(t *target, refusal *admission.Refusal, heldToTheEnd bool, now time.Time) {
	need := s.step.Ticket.Need
	switch {
	case refusal.Code == admission.CodeHostUnreachable:
		if t.peer != nil && !s.step.Hasty {
			t.peer.health.dialFailed(now)
		}
		s.anotherRound = !s.steer.Preferred
		s.recordAnswer(t, 0, admission.NeedAny)
	case !s.budgetSpent && refusal.Standing.Has(admission.Waitable) && (heldToTheEnd || need == admission.NeedAny):
		s.ticket.Again = true // only this hold is over, and the request keeps its place in any queue
		s.newRound()
	default:
		// The refusal of a pinned or a held request may be due to that request alone.
		if !s.steer.Pinned() && (!need.Waits() || refusal.Standing.Has(admission.NoRoomToWake|admission.NoMachines)) {
			t.correct(refusal.Standing, now)
		}
		s.recordAnswer(t, refusal.Standing, need)
	}
}

// End stops counting the request at its host. It is safe to call more than once.
func (s *Search) End() {
	if s.current.target != nil {
		s.current.target.inFlight.Add(-1)
		s.current.target = nil
	}
}

func (s *Search) newRound() {
	s.answers = s.answers[:0]
	s.placedIn = s.placedIn[:0]
	s.anotherRound = false
}

func (s *Search) answerOf(t *target) *gateAnswer {
	if i := slices.IndexFunc(s.answers, func(a gateAnswer) bool { return a.host == t.hostUsage }); i >= 0 {
		return &s.answers[i]
	}
	return nil
}

func (s *Search) recordAnswer(t *target, standing admission.Standing, need admission.Need) {
	if answer := s.answerOf(t); answer != nil {
		answer.standing = standing
		answer.asked |= need.DependsOn()
		return
	}
	s.answers = append(s.answers, gateAnswer{t.hostUsage, standing, need.DependsOn()})
}
