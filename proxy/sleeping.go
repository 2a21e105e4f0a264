package proxy

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"rouse/internal/machine"
	"rouse/proxy/internal/steer"
	"rouse/wakeup"
)

// admitOrAnswer is follow, but for the requests that an app's owner has the edge answer.
func (c *client) admitOrAnswer(r *route, ticket wakeup.Ticket, course *steer.Course) error {
	config := r.Config()
	if config == nil {
		return c.follow(r, ticket, course)
	}
	if rule := c.matchRule(config.Wake.Rules); rule != nil {
		return c.answerByRule(r, rule)
	}
	if delay := config.Wake.WaitingPage.Std(); delay > 0 && delay < ticket.Budget && c.navigates() {
		brief := ticket
		brief.Budget = delay
		err := c.follow(r, brief, course)
		if refusal, refused := errors.AsType[*wakeup.Refusal](err); !refused {
			return err
		} else if refusal.Waking {
			c.proxy.metrics.answered.WithLabelValues("waiting_page").Inc()
			c.answer(waitingPage(r.app))
			return nil
		}
		ticket.Again = true // it waits for something else, as long as any request would
	}
	return c.follow(r, ticket, course)
}

func (c *client) path() []byte {
	path, _, _ := bytes.Cut(c.req.Target, []byte{'?'})
	return path
}

// matchRule leaves other apps' requests alone.
func (c *client) matchRule(rules []machine.Rule) *machine.Rule {
	if len(rules) == 0 || c.caller.App != "" {
		return nil
	}
	path, userAgent := c.path(), fieldValue(c.req.Fields, "user-agent")
	for i := range rules {
		if rules[i].Matches(c.req.Method, path, userAgent) {
			return &rules[i]
		}
	}
	return nil
}

// answerByRule lets an app that is awake anyway speak for itself.
func (c *client) answerByRule(r *route, rule *machine.Rule) error {
	status := cmp.Or(rule.Status, http.StatusOK)
	if !rule.Always {
		if err := c.forwardQuietly(r); !errors.As(err, new(*wakeup.Refusal)) && !errors.As(err, new(replay)) {
			return err
		} else if ailment := r.Ailment(); ailment != nil && status/100 == 2 {
			return ailment
		}
	}
	c.proxy.metrics.answered.WithLabelValues("rule").Inc()
	c.answer(reply{status: status, fields: []string{"Rouse-Answer", "rule"}, body: rule.Body, contentType: rule.ContentType})
	return nil
}

var errAsleep = &wakeup.Refusal{}

func (c *client) forwardQuietly(r *route) error {
	c.bodies = r.bodies
	switch step := r.Awake(c.arrived.Time()); {
	case step.Gate != nil:
		return c.proxy.throughGate(r, step.Gate, c, step.Ticket)
	case step.Peer != nil:
		return c.proxy.throughHost(r, c, step, new(0))
	}
	return errAsleep
}

// navigates reports whether a browser is loading a page into a tab. Browsers say so only
// to secure origins, and elsewhere only a navigation has both of the other fields.
func (c *client) navigates() bool {
	field := func(name string) string { return string(fieldValue(c.req.Fields, name)) }
	if string(c.req.Method) != http.MethodGet || c.req.Length != 0 || c.req.Upgrade || c.caller.App != "" {
		return false
	} else if mode := field("sec-fetch-mode"); mode != "" {
		return mode == "navigate" && field("sec-purpose") == ""
	}
	return field("upgrade-insecure-requests") == "1" && strings.HasPrefix(field("accept"), "text/html")
}

//go:embed waiting.html
var waitingHTML string

// waitingPage needs no escaping: an app's name is a DNS label.
func waitingPage(app string) reply {
	return reply{
		status: http.StatusServiceUnavailable, body: strings.ReplaceAll(waitingHTML, "{app}", app), contentType: "text/html; charset=utf-8",
		fields: []string{"Rouse-Error", "waking", "Retry-After", "1", "Refresh", "1", "Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'"},
	}
}

// cause describes the request for the trace of a wake.
func (c *client) cause() *machine.Cause {
	if c.door.Raw {
		return &machine.Cause{Reason: fmt.Sprint("a connection came to port ", c.door.Port)}
	}
	const longest = 256
	text := func(b []byte) string { return string(b[:min(len(b), longest)]) }
	return &machine.Cause{Method: text(c.req.Method), Host: text(c.req.Host), Path: text(c.path()), UserAgent: text(fieldValue(c.req.Fields, "user-agent"))}
}
