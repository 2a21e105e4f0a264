package proxy

import (
	"fmt"
	"time"

	"rouse/proxy/internal/steer"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// An app may trust these fields, so a client's own are removed. A name that
// ends in a hyphen is a prefix.
var reservedForProxy = []string{
	"forwarded", "x-forwarded-", "x-real-ip", "rouse-",
	"fly-client-ip", "fly-forwarded-", "fly-region", "fly-request-id", "fly-replay-src", "fly-replay-failed",
	"fly-preferred-instance-unavailable", "fly-src",
}

func passesToApp(f wire.Field) bool {
	if first := f.Name[0] | 0x20; first != 'f' && first != 'x' && first != 'r' {
		return true
	}
	for _, reserved := range reservedForProxy {
		if matches(f.Name, reserved) {
			return false
		}
	}
	return true
}

// passesToClient keeps an app from posing as the proxy.
func passesToClient(f wire.Field) bool { return !matches(f.Name, "rouse-") }

// matches ignores case, and takes any punctuation for a hyphen, since CGI and
// its heirs give X_Real_IP and X-Real-IP the same name.
func matches(name []byte, pattern string) bool {
	if len(name) < len(pattern) || len(name) > len(pattern) && pattern[len(pattern)-1] != '-' {
		return false
	}
	for i := range len(pattern) {
		c := name[i]
		if letter := c | 0x20; 'a' <= letter && letter <= 'z' {
			c = letter
		} else if c < '0' || c > '9' {
			c = '-'
		}
		if c != pattern[i] {
			return false
		}
	}
	return true
}

// fieldValue returns the first value of a field, or nil if there is none.
func fieldValue(fields []wire.Field, lower string) []byte {
	for i := range fields {
		if wire.Is(fields[i].Name, lower) {
			return fields[i].Value
		}
	}
	return nil
}

// requested returns what a visitor asks of the proxy. course is nil for anywhere.
func requested(fields []wire.Field) (budget time.Duration, course *steer.Course, refused *failure) {
	budget = wakeup.NoBudget
	for _, f := range fields {
		if wire.Is(f.Name, "rouse-budget") {
			asked, err := time.ParseDuration(string(f.Value))
			if err != nil || asked < 0 {
				return 0, nil, badBudget
			}
			budget = min(budget, asked)
		}
	}
	course, err := steer.FromFields(fields)
	if err != nil {
		return 0, nil, badSteering(err)
	}
	return budget, course, nil
}

// queueRequestHead queues all but the head's empty line.
func (c *client) queueRequestHead(app *wire.Conn) {
	req := &c.req
	app.Queue(req.Method)
	app.QueueString(" ")
	app.Queue(req.Target)
	app.QueueString(" HTTP/1.1\r\n")
	hasHost := false
	for _, f := range req.Fields {
		switch f.Role {
		case wire.EndToEnd:
			// An edge has removed the visitor's reserved fields, and added its own.
			if !passesToApp(f) && (!c.edge || wire.Is(f.Name, hopField)) {
				continue
			}
		case wire.Host:
			f.Value, hasHost = req.Host, true
		case wire.Upgrade:
			if !req.Upgrade {
				continue
			}
		case wire.TE:
			if req.HTTP10 || !wire.HasToken(f.Value, "trailers") {
				continue
			}
			f.Value = []byte("trailers")
		case wire.HopByHop, wire.Connection:
			continue
		case wire.ContentLength, wire.TransferEncoding: // the body keeps its framing
		}
		app.QueueField(f)
	}
	if !hasHost { // HTTP/1.0 with an absolute target
		app.QueueField(wire.Field{Name: []byte("Host"), Value: req.Host})
	}
	if req.Upgrade {
		app.QueueString("Connection: Upgrade\r\n")
	}
	if !c.edge && !c.door.Raw {
		c.queueForwarding(app)
	}
}

// relays reports whether a response's field goes on. A host has removed the app's
// reserved ones, and may have added its own error.
func (c *client) relays(f wire.Field) bool { return c.relaying || passesToClient(f) }

// serverTiming is empty unless the request was held. The gate's host reports the whole wait.
func (c *client) serverTiming() string {
	if c.from == "" || c.relaying {
		return ""
	}
	return fmt.Sprintf("wake;dur=%.1f;desc=%s", c.waited.Seconds()*1000, c.from)
}
