package proxy

import (
	"fmt"
	"time"

	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// An app may trust these fields, so a client's own are removed. A name that
// ends in a hyphen is a prefix.
var reservedForProxy = []string{
	"forwarded", "x-forwarded-", "x-real-ip", "rouse-",
	"fly-client-ip", "fly-forwarded-", "fly-region", "fly-request-id", "fly-replay-src", "fly-replay-failed",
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

func requestedBudget(fields []wire.Field) (time.Duration, *failure) {
	budget := wakeup.NoBudget
	for _, f := range fields {
		if wire.Is(f.Name, "rouse-budget") {
			asked, err := time.ParseDuration(string(f.Value))
			if err != nil || asked < 0 {
				return 0, badBudget
			}
			budget = min(budget, asked)
		}
	}
	return budget, nil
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
	if c.edge {
		return
	}
	app.QueueString("X-Forwarded-For: ")
	app.QueueString(c.ip)
	app.QueueString("\r\nX-Forwarded-Proto: http\r\nX-Forwarded-Host: ")
	app.Queue(req.Host)
	app.QueueString("\r\n")
}

// queueResponseFields queues the status line and the app's fields.
func (c *client) queueResponseFields() {
	resp := &c.resp
	c.conn.QueueString("HTTP/1.1 ")
	c.conn.Queue(resp.StatusText)
	if len(resp.StatusText) == len("200") {
		c.conn.QueueString(" ") // the grammar wants it even with no reason
	}
	c.conn.QueueString("\r\n")
	for _, f := range resp.Fields {
		var pass bool
		switch f.Role {
		case wire.EndToEnd, wire.Host, wire.ContentLength:
			pass = passesToClient(f) || c.relaying // a host has removed the app's, and may add its error
		case wire.TransferEncoding:
			pass = !c.req.HTTP10
		case wire.Upgrade:
			pass = resp.Status == 101 || resp.Status == 426
		case wire.HopByHop, wire.Connection, wire.TE:
		}
		if pass {
			c.conn.QueueField(f)
		}
	}
}

// finishHead adds the proxy's own fields to a final response, and ends its head.
func (c *client) finishHead(status int) {
	c.status = status
	c.keepAlive = c.keepAlive && !c.proxy.draining.Load()
	if !c.keepAlive {
		c.conn.QueueString("Connection: close\r\n")
	} else if c.req.HTTP10 {
		c.conn.QueueString("Connection: keep-alive\r\n")
	}
	c.queueServerTiming()
	c.conn.QueueString("\r\n")
}

func (c *client) queueServerTiming() {
	if c.from != "" && !c.relaying { // the gate's host reports the whole wait
		c.conn.QueueString(fmt.Sprintf("Server-Timing: wake;dur=%.1f;desc=%s\r\n", c.waited.Seconds()*1000, c.from))
	}
}
