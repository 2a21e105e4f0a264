package proxy

import (
	"errors"
	"fmt"
	"net/http"

	"rouse/proxy/internal/wire"
)

// voice answers a client in its own protocol.
type voice interface {
	// relayInterim and relayFinal pass on the head that was just read, and the latter
	// the body that follows it on app.
	relayInterim() error
	relayFinal(app *wire.Conn) error
	// flush sends what relayFinal has left for the end of the request.
	flush()
	// answer sends a response of the proxy's own.
	answer(reply)
	// breakOff shows that a response which has begun is not whole.
	breakOff()
}

// http1 is the voice of an HTTP/1.1 or 1.0 connection.
type http1 struct{ *client }

func (c http1) relayInterim() error {
	if c.req.HTTP10 {
		return nil
	}
	c.queueResponseFields()
	c.conn.QueueString("\r\n")
	if c.conn.Flush() != nil {
		return wire.ErrHungUp
	}
	return nil
}

func (c http1) relayFinal(app *wire.Conn) error {
	unsized := c.resp.Length < 0
	if unsized {
		c.conn.RequireAcks(c.silence)
		c.keepAlive = c.keepAlive && !c.req.HTTP10 // for which only a close ends the body
	}
	c.queueResponseFields()
	if c.resp.Length == wire.UntilClose && !c.req.HTTP10 {
		c.conn.QueueString("Transfer-Encoding: chunked\r\n")
	}
	c.finishHead(c.resp.Status)

	body := wire.NewBody(app, c.resp.Length)
	err := wire.Copy(wire.Sink{Conn: c.conn, Chunked: unsized && !c.req.HTTP10, KeepTrailer: passesToClient}, &body)
	if err != nil && errors.As(err, new(wire.WriteError)) || c.conn.Flush() != nil {
		return wire.ErrHungUp
	}
	if err != nil {
		return c.explainBrokenResponse(err)
	}
	return nil
}

func (c http1) answer(r reply) {
	c.keepAlive = c.keepAlive && !c.unread
	c.dog.Start(c.proxy.opts.SilenceTimeout)
	c.conn.QueueString(fmt.Sprintf("HTTP/1.1 %d %s\r\n", r.status, http.StatusText(r.status)))
	for name, value := range r.allFields {
		c.conn.QueueString(name + ": " + value + "\r\n")
	}
	c.finishHead(r.status)
	if !c.req.IsHead() {
		c.conn.QueueString(r.body)
	}
	if c.conn.Flush() != nil {
		c.keepAlive = false
	}
}

func (http1) flush() {}

func (c http1) breakOff() {
	if c.keepAlive = false; c.req.HTTP10 {
		c.conn.Reset() // to this client, a plain close can be the end of a body
	}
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
			pass = c.relays(f)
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
	if c.replayed {
		c.conn.QueueString("Rouse-Source: " + c.endpoint.Machine + " " + c.endpoint.Region + "\r\n")
	}
}

// finishHead adds the proxy's own fields to a final response, and ends its head.
func (c *client) finishHead(status int) {
	c.status = status
	c.keepAlive = c.keepAlive && !c.proxy.draining.Load() && (c.edge || !c.proxy.withdrawn.Load())
	if !c.keepAlive {
		c.conn.QueueString("Connection: close\r\n")
	} else if c.req.HTTP10 {
		c.conn.QueueString("Connection: keep-alive\r\n")
	}
	c.queueServerTiming()
	c.conn.QueueString("\r\n")
}

func (c *client) queueServerTiming() {
	if timing := c.serverTiming(); timing != "" {
		c.conn.QueueString("Server-Timing: " + timing + "\r\n")
	}
}
