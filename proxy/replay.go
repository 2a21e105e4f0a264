package proxy

import (
	"cmp"
	"strings"
	"time"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/steer"
	"rouse/wakeup"
)

// replayRequested is the error with which a round trip ends when the app has ordered one. The request is
// then as it was before, and its machine is free. Only the visitor's edge follows a replay.
type replayRequested struct{ *steer.Replay }

func (replayRequested) Error() string { return "the app has asked for a replay" }

// replayState is what a search knows of those so far.
type replayState struct {
	// ticket is the visitor's own, and from the first replay on has the time of the latest.
	ticket wakeup.Ticket
	count  int
	// latest and the app that ordered it are set until the request has fallen back from there.
	latest   *steer.Replay
	source   *route
	fellBack bool
}

// parseReplay returns the replay that a response orders, and puts the request back. Its upload is over.
func (x *exchange) parseReplay(resp *message.Response, order []byte) error {
	var source steer.Source
	if x.host != nil {
		source.Machine, source.Region, _ = strings.Cut(string(resp.Value("rouse-source")), " ")
	} else {
		source = steer.Source{Machine: x.endpoint.Machine, Region: x.endpoint.Region}
	}
	parsed, err := steer.ParseReplay(string(order), source)
	switch {
	case err != nil:
		return badReplay(err)
	case x.req.Length > message.MaxReplay:
		return errReplayTooLarge
	case x.rewind():
		return replayRequested{parsed}
	case x.req.Length == message.Unsized:
		return errReplayTooLarge
	}
	return errReplayNoMemory
}

// followReplay aims the search where an app has said, or returns why it cannot.
func (x *exchange) followReplay(order replayRequested) error {
	s := &x.steering
	r := &x.steering.replays
	switch {
	case r.fellBack:
		return errReplayAfterFallback
	case r.count == maxReplays:
		return errReplayLoop
	}
	x.proxy.metrics.replays.Inc()
	r.count++
	r.latest = order.Replay
	r.source = x.app
	r.ticket.Arrived = time.Now()
	s.remaining = nil
	to, err := x.replayTarget(order.App)
	if err != nil {
		return err
	}
	x.app = to
	limited := wakeup.Ticket{Arrived: r.ticket.Arrived, Budget: min(r.ticket.Budget, cmp.Or(order.Timeout, wakeup.NoBudget))}
	s.redirect(to, limited, &order.Preference, order.SourceField(r.ticket.Arrived))
	return nil
}

// replayTarget lets an app replay to any that a visitor, or its own machines, could reach.
func (x *exchange) replayTarget(app string) (*route, error) {
	from := x.app
	if app == "" || app == from.name {
		return from, nil
	}
	to := x.proxy.routeOf(app)
	config := cmp.Or(to.publicConfig(), to.configFor(from.name))
	if config == nil {
		return nil, &wakeup.Refusal{Code: wakeup.CodeNoCandidate, Message: from.name + " replayed the request to an app that does not exist, or does not have it in allow_from"}
	}
	if service, _ := config.ServiceAt(x.ingress); service < 0 {
		return nil, &wakeup.Refusal{Code: wakeup.CodeNoCandidate, Message: noSuchPort(app, x.ingress.Port).message}
	}
	return to, nil
}

// fallBack aims the search back at the source of a replay that was refused, and reports whether that asked for it.
func (x *exchange) fallBack(refusal *wakeup.Refusal) bool {
	r := &x.steering.replays
	order := r.latest
	if order == nil || order.Fallback() == nil {
		return false
	}
	elapsed := time.Since(r.ticket.Arrived)
	reason := "retries_exhausted"
	if refusal.Code == wakeup.CodeNoCandidate || refusal.Code == wakeup.CodeNoMachine {
		reason = "no_candidate"
	} else if order.Timeout > 0 && elapsed >= order.Timeout/2 { // a hold ends a round trip early
		reason = "timeout"
	}
	r.latest = nil
	r.fellBack = true
	r.ticket.Arrived = time.Now()
	x.app = r.source
	x.steering.redirect(x.app, r.ticket, order.Fallback(), order.FailedField(cmp.Or(order.App, x.app.name), reason, elapsed))
	return true
}
