package proxy

import (
	"errors"
	"net"
	"net/http"
	"time"

	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// welcomeEdge has the other end of a link prove the cluster key, and reports
// whether it did. A stranger learns nothing.
func (c *client) welcomeEdge(socket net.Conn) bool {
	opts := &c.proxy.opts
	if !c.phase.CompareAndSwap(0, 1) { // a shutdown must not write to it meanwhile
		return false
	}
	defer c.phase.Add(1)
	err := socket.SetDeadline(time.Now().Add(opts.HeadTimeout))
	if err == nil {
		err = opts.Key.Welcome(socket, opts.Name)
	}
	if err != nil {
		opts.Logger.Debug("a connection did not prove the cluster key", "client", c.remote.Addr(), "error", err)
	}
	return err == nil
}

// serveHop is the host's half of the request path. The edge has routed the
// request and counts it, and it goes no further than this node's gate.
func (c *client) serveHop() {
	if string(c.req.Method) == http.MethodConnect {
		c.serveDetour()
		return
	}
	h, ok := parseHop(fieldValue(c.req.Fields, hopField), c.arrived.Time())
	if !ok {
		c.fail(nil, badRequest(wire.Malformed("its Rouse-Hop is missing or not valid")))
		return
	}
	c.arrived = c.arrived.Add(h.ticket.Arrived.Sub(c.arrived.Time()))
	c.from, c.edgeRecords, c.door = h.from, h.recording, h.door

	r, gate := c.proxy.findGate(h.app)
	if gate == nil {
		c.refuse(wakeup.NoMachine(string(h.app)))
		return
	}
	c.bodies = r.bodies
	err := c.proxy.throughGate(r, gate, c, h.ticket)
	if refusal, refused := errors.AsType[*wakeup.Refusal](err); refused {
		c.refuse(refusal)
	} else if err != nil && failureOf(err) == shuttingDown {
		c.refuse(wakeup.Unreachable(r.app))
	} else if err != nil {
		c.fail(r, failureOf(err))
	}
}

func (c *client) refuse(refusal *wakeup.Refusal) {
	c.keepAlive = c.keepAlive && !c.unread
	c.dog.Start(c.proxy.opts.SilenceTimeout)
	c.conn.QueueString(refusalHead(refusal))
	c.finishHead(http.StatusServiceUnavailable)
	c.keepAlive = c.conn.Flush() == nil && c.keepAlive
}

// tellEdge sends one of the hop's interim responses. If the edge has gone, what
// follows finds out.
func (c *client) tellEdge(word string) {
	c.conn.QueueString(interimHead(word))
	_ = c.conn.Flush()
}

// farewell is left on an idle link that a shutdown closes. A request that the
// edge has just sent on it is thus refused, and not lost.
var farewell = refusalHead(&wakeup.Refusal{
	Code: wakeup.CodeHostUnreachable, Message: "the app's host is shutting down: try again",
}) + "Connection: close\r\n\r\n"
