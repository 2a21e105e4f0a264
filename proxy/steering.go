package proxy

import (
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/steer"
	"rouse/wakeup"
)

// steering is how far a request has got in finding a machine. It goes through the places that the
// visitor or a replay has asked for, and makes a wakeup.Journey for each.
type steering struct {
	route  *route
	ticket wakeup.Ticket
	// current is the current one, and later has the rest.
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
	// beforeSearch is before the place's first step, and pastPlace after its last.
	beforeSearch steeringState = iota
	searching
	afterSearch
)

// begin starts a search, which needs end. course is nil for anywhere.
func (s *steering) begin(r *route, ticket wakeup.Ticket, preference *steer.Preference) {
	s.replays = replayState{ticket: ticket}
	s.redirect(r, ticket, preference)
}

// redirect starts afresh from the first place on a course.
func (s *steering) redirect(r *route, ticket wakeup.Ticket, preference *steer.Preference, notes ...message.Field) {
	s.route = r
	s.ticket = ticket
	s.fields = notes
	s.state = beforeSearch
	s.current = wakeup.Steer{}
	s.remaining = nil
	if preference != nil {
		places := preference.Steers()
		s.current = places[0]
		s.remaining = places[1:]
	}
}

// tryAdmit gives a pass if there is nothing to choose or wait for, which spares most requests a journey.
func (s *steering) tryAdmit() (wakeup.Pass, bool) {
	if s.state != beforeSearch || s.undelivered {
		return wakeup.Pass{}, false
	}
	return s.route.TryAdmit(&s.current)
}

// next returns the next step, or the refusal with which the place's journey ends.
func (s *steering) next() (wakeup.Step, error) {
	if s.state == beforeSearch {
		ticket := s.ticket
		ticket.Again = ticket.Again || s.undelivered
		s.state, s.search, s.undelivered = searching, s.route.Begin(ticket, s.current), false
	}
	step, err := s.search.Next()
	if err != nil {
		s.end()
	}
	return step, err
}

// continues takes the outcome of a step, and reports whether the place has another.
func (s *steering) continues(outcome error) bool {
	if s.state == searching && s.search.Continue(outcome) {
		return true
	}
	s.end()
	return false
}

// advance moves on, and reports whether there was a place to move to. The app is told of a machine that is passed over.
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
