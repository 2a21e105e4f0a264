package proxy

import (
	"errors"
	"syscall"

	"rouse/proxy/internal/message"
	"rouse/wakeup"
)

// This file is the whole policy for trying a request again. A request is repeatable if it is a GET,
// HEAD or OPTIONS with no body left to stream.
//
//	What happened                                Which requests   Where they go
//	an upstream turned the stream away unseen    any              the same machine or host, 5 times
//	a reused connection ended with no answer     repeatable       the same machine or host, on a new one
//	the machine took no connection               any              the same gate, until the budget ends
//	a gate refused, or its host took no link     any              another gate, until the budget ends
//	a host was lost with the request             repeatable       another gate, twice
//	the app asked for a replay                   any              where it says, 10 times
//
// In each case a body that streams must have been kept. The counts of unprocessed streams and lost
// hosts start again at each target that a request is steered or replayed to.
const (
	maxUnprocessed = 5
	maxHostLosses  = 2
	maxReplays     = 10
)

// errUndelivered means that the machine took no connection, and so has not seen the request.
var errUndelivered = errors.New("the machine took no connection")

// resends counts what has made a request be sent again since it came to its current target.
type resends struct {
	unprocessed, hostLosses int
	// dropped is set if a reused connection to the current machine has ended with no answer.
	dropped bool
}

// repeatable reports whether an app may be sent the request twice.
func (x *exchange) repeatable() bool {
	return x.req.Repeatable() && (!x.ingress.Raw || len(x.req.Inline) == 0)
}

// rewind reports whether the request's body can be read again from its start.
func (x *exchange) rewind() bool { return x.body == nil || x.body.Rewind() }

// sendAgain reports whether the outcome of a round trip calls for another, to the same machine or host.
func (x *exchange) sendAgain(outcome error, reused bool) bool {
	switch {
	case outcome == nil:
		return false
	case errors.Is(outcome, message.ErrUnprocessed):
		x.resends.unprocessed++
		return x.resends.unprocessed <= maxUnprocessed && x.rewind()
	case !errors.Is(outcome, message.ErrNoAnswer):
		return false
	case x.host != nil:
		x.resends.hostLosses++
		return reused && x.survivesHostLoss() && !x.host.Lost() // an old link may have died while its host lives
	}
	// Most likely the app had closed the idle connection. If a new connection ends so too, the request itself may be the cause.
	x.resends.dropped = true
	return reused && x.repeatable()
}

func (x *exchange) survivesHostLoss() bool {
	return x.repeatable() && x.resends.hostLosses <= maxHostLosses
}

// killedApp reports whether a dial failed because the app died while it had the request. Such a
// request must not go on to the next machine, which it might kill too.
func (x *exchange) killedApp(dialErr error) bool {
	return x.resends.dropped && errors.Is(dialErr, syscall.ECONNREFUSED)
}

// machineOutcome translates the outcome of the last round trip to a machine into what the visitor is told.
func (x *exchange) machineOutcome(outcome error) error {
	switch {
	case outcome == nil:
	case errors.Is(outcome, message.ErrNoAnswer):
		return errNoAnswer
	case errors.Is(outcome, message.ErrUnprocessed):
		return errStreamRefused
	}
	return outcome
}

// hostOutcome translates the outcome of the last round trip to a host. It returns a *wakeup.Refusal
// only if the request may go elsewhere.
func (x *exchange) hostOutcome(outcome error) error {
	switch {
	case outcome == nil:
		return nil
	case errors.Is(outcome, message.ErrNoAnswer) && !x.survivesHostLoss():
		return errHostLost
	case errors.Is(outcome, message.ErrNoAnswer), errors.Is(outcome, message.ErrUnprocessed):
		outcome = wakeup.Unreachable(x.app.name)
	}
	if isRefusal(outcome) && !x.rewind() {
		return failureOf(outcome)
	}
	return outcome
}

// admitAgain reports whether the outcome of sendToMachine sends the request back to the same gate.
func (x *exchange) admitAgain(outcome error) bool {
	again := outcome != nil && errors.Is(outcome, errUndelivered)
	if again {
		x.proxy.metrics.retries.Inc()
	}
	return again
}

// attemptAgain reports whether the outcome of an attempt calls for another attempt. If not, final
// is what the request ends with.
func (x *exchange) attemptAgain(outcome error) (again bool, final error) {
	s := &x.steering
	if outcome == nil {
		return false, nil
	}
	if x.admitAgain(outcome) {
		s.undelivered = true
		return true, nil
	}
	if s.continues(outcome) {
		return true, nil
	}
	x.resends = resends{}
	if replay, requested := errors.AsType[replayRequested](outcome); requested {
		outcome = x.followReplay(replay)
		if outcome == nil {
			return true, nil
		}
	}
	refusal, refused := errors.AsType[*wakeup.Refusal](outcome)
	return refused && (s.advance() || x.fallBack(refusal)), outcome
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*wakeup.Refusal](err)
	return refused
}
