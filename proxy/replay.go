package proxy

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"rouse/proxy/internal/steer"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

const maxReplays = 10

// replay is the error with which a dispatch ends when the app has ordered one. The
// request is then as it was before, and its machine is free.
type replay struct{ *steer.Replay }

func (replay) Error() string { return "the app has asked for a replay" }

// follow takes a request to its app, and on to wherever that replays it. Only the
// visitor's edge does this, so each replay starts afresh from there.
func (c *client) follow(r *route, ticket wakeup.Ticket, course *steer.Course) error {
	err := c.steer(r, ticket, course, "")
	for replays := 0; err != nil; replays++ {
		order, ordered := errors.AsType[replay](err)
		if !ordered {
			break
		} else if replays == maxReplays {
			return replayLoop
		}
		c.proxy.metrics.replays.Inc()
		from := r
		ticket.Arrived = time.Now()
		if r, err = c.replayTarget(from, order.App); err == nil {
			limited := wakeup.Ticket{Arrived: ticket.Arrived, Budget: min(ticket.Budget, cmp.Or(order.Timeout, wakeup.NoBudget))}
			err = c.steer(r, limited, &order.Course, order.SourceField(ticket.Arrived))
		}
		if refusal, refused := errors.AsType[*wakeup.Refusal](err); refused && order.Fallback() != nil {
			return c.fallBack(from, ticket, order, refusal)
		}
	}
	return err
}

// steer tries each place on a course until one does not refuse. fields are for the app.
func (c *client) steer(r *route, ticket wakeup.Ticket, course *steer.Course, fields string) (err error) {
	if c.steered = fields; course == nil {
		return c.proxy.dispatch(r, c, ticket, wakeup.Steer{})
	}
	for _, place := range course.Steers() {
		if err = c.proxy.dispatch(r, c, ticket, place); !errors.As(err, new(*wakeup.Refusal)) {
			break
		} else if place.Only != "" {
			c.steered += "Fly-Preferred-Instance-Unavailable: " + place.Only + "\r\n"
		}
	}
	return err
}

// replayTarget lets an app replay to any that a visitor, or its own machines, could reach.
func (c *client) replayTarget(from *route, app string) (*route, error) {
	if app == "" || app == from.app {
		return from, nil
	}
	to := c.proxy.routeOf(app)
	config := cmp.Or(to.publicConfig(), to.configFor(from.app))
	if config == nil {
		return from, &wakeup.Refusal{Code: wakeup.CodeNoCandidate, Message: from.app + " replayed the request to an app that does not exist, or does not have it in allow_from"}
	}
	if service, _ := config.Behind(c.door); service < 0 {
		return from, &wakeup.Refusal{Code: wakeup.CodeNoCandidate, Message: noSuchPort(app, c.door.Port).message}
	}
	return to, nil
}

func (c *client) fallBack(from *route, ticket wakeup.Ticket, order replay, refusal *wakeup.Refusal) error {
	elapsed, reason := time.Since(ticket.Arrived), "retries_exhausted"
	if refusal.Code == wakeup.CodeNoCandidate || refusal.Code == wakeup.CodeNoMachine {
		reason = "no_candidate"
	} else if order.Timeout > 0 && elapsed >= order.Timeout/2 { // a hold ends a round trip early
		reason = "timeout"
	}
	ticket.Arrived = time.Now()
	err := c.steer(from, ticket, order.Fallback(), order.FailedField(cmp.Or(order.App, from.app), reason, elapsed))
	if errors.As(err, new(replay)) {
		return replayAfterFallback
	}
	return err
}

// keepForReplay has the body kept for as long as it fits.
func (c *client) keepForReplay() {
	if c.req.Length > wire.MaxTape {
		c.conn.StopRecording()
	} else {
		c.conn.RecordWhileItFits()
	}
}

// takeReplay drops the response that has ordered a replay, and puts the request back.
func (c *client) takeReplay(app *wire.Conn, body *upload, order []byte) (reusable bool, err error) {
	var source steer.Source
	if c.relaying {
		source.Machine, source.Region, _ = strings.Cut(string(fieldValue(c.resp.Fields, "rouse-source")), " ")
	} else {
		source = steer.Source{Machine: c.endpoint.Machine, Region: c.endpoint.Region}
	}
	sent := body.finish(false)
	if reusable = sent && !c.resp.Close && c.resp.Status >= 200 && c.resp.Length == int64(len(app.Buffered())); reusable {
		app.Discard(len(app.Buffered()))
	}
	parsed, err := steer.ParseReplay(string(order), source)
	switch {
	case err != nil:
		return reusable, badReplay(err)
	case c.rewind():
		return reusable, replay{parsed}
	case c.req.Length > wire.MaxTape || c.req.Length == wire.Chunked:
		return reusable, replayTooLarge
	}
	return reusable, replayNoMemory
}

// rewind reports whether the request's body can be read again from its start.
func (c *client) rewind() bool {
	if c.inline {
		return true
	}
	rewound := c.conn.Rewind()
	if rewound {
		c.unread, c.keepAlive = true, !c.req.Close
	}
	return rewound
}
