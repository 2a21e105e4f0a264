package proxy

import (
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/steer"
	"rouse/wakeup"
)

// steering is how far a request has got in finding a machine. A target is a region or a machine that
// the visitor or a replay has asked for, or else anywhere. steering runs a wakeup.Search for each in turn.
type steering struct {
	route  *route
	ticket wakeup.Ticket
	// current is the target that is being searched, and remaining has the targets after it.
	current   wakeup.Steer
	remaining []wakeup.Steer
	// fields tell the app how it came to get the request.
	fields []message.Field

	state steeringState
	// undelivered is set if the machine of a pass from tryAdmit took no connection.
	undelivered bool
	search      wakeup.Search

	replays replayState
}

type steeringState uint8

const (
	// The state is that of the search for the current target.
	beforeSearch steeringState = iota
	searching
	afterSearch
)

// begin starts steering a request, and needs a call of end. preference is nil for anywhere.
func (s *steering) begin(r *route, ticket wakeup.Ticket, preference *steer.Preference) {
	s.replays = replayState{ticket: ticket}
	s.redirect(r, ticket, preference)
}

// redirect starts afresh from the first target of a preference. notes are header fields for the app.
func (s *steering) redirect(r *route, ticket wakeup.Ticket, preference *steer.Preference, notes ...message.Field) {
	s.route = r
	s.ticket = ticket
	s.fields = notes
	s.state = beforeSearch
	s.current = wakeup.Steer{}
	s.remaining = nil
	if preference != nil {
		targets := preference.Steers()
		s.current = targets[0]
		s.remaining = targets[1:]
	}
}

// tryAdmit returns a pass if a machine on this node can take the request at once, which spares most requests a search.
func (s *steering) tryAdmit() (wakeup.Pass, bool) {
	if s.state != beforeSearch || s.undelivered {
		return wakeup.Pass{}, false
	}
	return s.route.TryAdmit(&s.current)
}

// next returns the search's next step, or the refusal with which the search for the current target ends.
func (s *steering) next(request wakeup.Request) (wakeup.Step, error) {
	if s.state == beforeSearch {
		ticket := s.ticket
		ticket.Again = ticket.Again || s.undelivered
		s.search = s.route.Begin(ticket, s.current)
		s.search.SetRequest(request)
		s.state = searching
		s.undelivered = false
	}
	step, err := s.search.Next()
	if err != nil {
		s.end()
	}
	return step, err
}

// continues gives the search the outcome of a step, and reports whether the search has another step.
func (s *steering) continues(outcome error) bool {
	if s.state == searching && s.search.Continue(outcome) {
		return true
	}
	s.end()
	return false
}

// advance moves to the next target, and reports whether there is one. The app is told if a preferred machine was passed over.
func (s *steering) advance() bool {
	if len(s.remaining) == 0 {
		return false
	}
	if s.current.Only != "" {
		s.fields = append(s.fields, message.NewField("Fly-Preferred-Instance-Unavailable", s.current.Only))
	}
	s.state = beforeSearch
	s.current = s.remaining[0]
	s.remaining = s.remaining[1:]
	return true
}

func (s *steering) end() {
	if s.state == searching {
		s.search.End()
	}
	s.state = afterSearch
}
