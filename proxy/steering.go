package proxy

import (
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/steer"
	"rouse/wakeup"
)

// search is how far a request has got in finding a machine. It goes through the places that the
// visitor or a replay has asked for, and makes a wakeup.Journey for each.
type search struct {
	route  *route
	ticket wakeup.Ticket
	// place is the current one, and later has the rest.
	place wakeup.Steer
	later []wakeup.Steer
	// notes tell the app how it came to get the request.
	notes []message.Field

	state searchState
	// undelivered is set if the machine of a pass from tryAdmit took no connection.
	undelivered bool
	journey     wakeup.Search

	replays replays
}

type searchState uint8

const (
	// atPlace is before the place's first step, and pastPlace after its last.
	atPlace searchState = iota
	onJourney
	pastPlace
)

// begin starts a search, which needs end. course is nil for anywhere.
func (s *search) begin(r *route, ticket wakeup.Ticket, course *steer.Course) {
	s.replays = replays{ticket: ticket}
	s.aim(r, ticket, course)
}

// aim starts afresh from the first place on a course.
func (s *search) aim(r *route, ticket wakeup.Ticket, course *steer.Course, notes ...message.Field) {
	s.route = r
	s.ticket = ticket
	s.notes = notes
	s.state = atPlace
	s.place = wakeup.Steer{}
	s.later = nil
	if course != nil {
		places := course.Steers()
		s.place = places[0]
		s.later = places[1:]
	}
}

// tryAdmit gives a pass if there is nothing to choose or wait for, which spares most requests a journey.
func (s *search) tryAdmit() (wakeup.Pass, bool) {
	if s.state != atPlace || s.undelivered {
		return wakeup.Pass{}, false
	}
	return s.route.TryAdmit(&s.place)
}

// next returns the next step, or the refusal with which the place's journey ends.
func (s *search) next() (wakeup.Step, error) {
	if s.state == atPlace {
		ticket := s.ticket
		ticket.Again = ticket.Again || s.undelivered
		s.state, s.journey, s.undelivered = onJourney, s.route.Begin(ticket, s.place), false
	}
	step, err := s.journey.Next()
	if err != nil {
		s.end()
	}
	return step, err
}

// continues takes the outcome of a step, and reports whether the place has another.
func (s *search) continues(outcome error) bool {
	if s.state == onJourney && s.journey.Continue(outcome) {
		return true
	}
	s.end()
	return false
}

// nextPlace moves on, and reports whether there was a place to move to. The app is told of a machine that is passed over.
func (s *search) nextPlace() bool {
	if len(s.later) == 0 {
		return false
	}
	if s.place.Only != "" {
		s.notes = append(s.notes, message.NewField("Fly-Preferred-Instance-Unavailable", s.place.Only))
	}
	s.state = atPlace
	s.place = s.later[0]
	s.later = s.later[1:]
	return true
}

func (s *search) end() {
	if s.state == onJourney {
		s.journey.End()
	}
	s.state = pastPlace
}
