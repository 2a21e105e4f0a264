package proxy

import (
	"net/http"

	"rouse/proxy/internal/steer"
	"rouse/wakeup"
)

// The path of a request, whatever its protocol:
//
//	route ─► choose ─► admit ─► connect ─► round trip ─► count
//	           ▲  ▲      │  ▲      │  ▲         │
//	           │  └──────┘  └──────┘  └─────────┤      retry.go has the rules for each way back
//	           └────────────────────────────────┘
//
// dispatch repeats attempt, which ends in deliver for a machine here and in throughHost for another host.
// Both call send, which repeats roundTrip. For a gate on another host, the edge connects to that host,
// whose serveHop begins at admit.

// serveVisitor routes a request, dispatches it, and counts it.
func (x *exchange) serveVisitor() {
	if string(x.req.Method) == http.MethodConnect {
		x.fail(nil, noConnect)
		return
	}
	if x.answerWellKnown() || x.answerSelf() {
		return
	}
	r, port, refused := x.route()
	if refused != nil {
		x.fail(nil, refused)
		return
	}
	budget, course, err := requested(x.req.Fields)
	if err == nil && !x.redirectToHTTPS(port) {
		x.setApp(r)
		x.prepareFields()
		err = x.dispatchOrAnswer(wakeup.Ticket{Arrived: x.arrived.Time(), Budget: budget}, course)
	}
	x.finish(r, err)
}

// dispatch takes a request from gate to gate, until an app has answered or the search ends.
func (x *exchange) dispatch(ticket wakeup.Ticket, course *steer.Course) error {
	x.search.begin(x.app, ticket, course)
	defer x.search.end()
	for {
		if again, err := x.searchAgain(x.attempt()); !again {
			return err
		}
	}
}

// attempt takes the search's next step.
func (x *exchange) attempt() error {
	if pass, ok := x.search.tryAdmit(); ok {
		return x.deliver(pass)
	}
	step, err := x.search.next()
	x.noteWait(step.From)
	switch {
	case err != nil:
		return err
	case step.Gate != nil:
		return x.throughGate(step.Gate, step.Ticket)
	case step.Peer != nil:
		return x.throughHost(&step)
	}
	return x.hold(x.search.journey.Wait)
}

// throughGate takes a request to one of the machines of a gate on this host.
func (x *exchange) throughGate(gate *wakeup.Gate, ticket wakeup.Ticket) error {
	for ; ; ticket.Again = true {
		pass, err := x.admit(gate, ticket)
		if err != nil {
			return err
		}
		if err := x.deliver(pass); !x.admitAgain(err) {
			return err
		}
	}
}

// finish answers a request that has failed, and counts any.
func (x *exchange) finish(r *route, err error) {
	if err != nil {
		x.fail(r, failureOf(err))
	}
	r.metrics.count(x.status, x.timer.Moved().Sub(x.arrived))
}
