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
		x.fail(nil, errNoConnect)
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
	budget, preference, err := parseRoutingFields(x.req.Fields)
	if err == nil && !x.redirectToHTTPS(port) {
		x.setApp(r)
		x.prepareFields()
		err = x.dispatchOrAnswer(wakeup.Ticket{Arrived: x.arrived.Time(), Budget: budget}, preference)
	}
	x.finish(r, err)
}

// dispatch takes a request from gate to gate, until an app has answered or the search ends.
func (x *exchange) dispatch(ticket wakeup.Ticket, preference *steer.Preference) error {
	x.steering.begin(x.app, ticket, preference)
	defer x.steering.end()
	for {
		if again, err := x.attemptAgain(x.attempt()); !again {
			return err
		}
	}
}

// attempt takes the search's next step.
func (x *exchange) attempt() error {
	if pass, ok := x.steering.tryAdmit(); ok {
		return x.sendToMachine(pass)
	}
	step, err := x.steering.next()
	x.recordWaitReason(step.From)
	switch {
	case err != nil:
		return err
	case step.Gate != nil:
		return x.sendToGate(step.Gate, step.Ticket)
	case step.Peer != nil:
		return x.sendToHost(&step)
	}
	return x.hold(x.steering.search.Wait)
}

// sendToGate takes a request to one of the machines of a gate on this host.
func (x *exchange) sendToGate(gate *wakeup.Gate, ticket wakeup.Ticket) error {
	for ; ; ticket.Again = true {
		pass, err := x.admit(gate, ticket)
		if err != nil {
			return err
		}
		if err := x.sendToMachine(pass); !x.admitAgain(err) {
			return err
		}
	}
}

// finish answers a request that has failed, and counts any.
func (x *exchange) finish(r *route, err error) {
	if err != nil {
		x.fail(r, failureOf(err))
	}
	r.metrics.count(x.status, x.timer.LastActive().Sub(x.arrived))
}
