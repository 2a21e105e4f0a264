package proxy

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"rouse/proxy/internal/upstream"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// forward sends the request to the app and the response back. It reports whether app is
// fit for another, and fails with errNoAnswer if that hung up without a byte.
func (c *client) forward(app *upstream.Conn, pass wakeup.Pass, backend *wakeup.Backend) (reusable bool, err error) {
	c.endpoint, c.trace, c.silence = pass.Endpoint, pass.Trace, c.silenceOr(backend.Silence)
	c.dog.Start(c.silence)
	if c.waitedFor(pass.From); c.from != "" {
		c.waited = c.dog.Moved().Sub(c.arrived)
	}
	if c.door.Raw {
		c.forwardRaw(app.Conn)
		return false, nil
	}
	if c.edgeRecords {
		c.tellEdge(hopAdmitted)
	} else if !c.inline && !c.edge {
		c.conn.Record(c.bodies)
		defer c.conn.StopRecording()
		c.keepForReplay()
	}
	c.queueRequestHead(app.Conn)
	return c.converse(app)
}

// silenceOr returns an app's limit on silence, or if it has none the node's.
func (c *client) silenceOr(apps time.Duration) time.Duration {
	if c.door.Raw {
		return cmp.Or(apps, rawSilence)
	}
	return cmp.Or(apps, c.proxy.opts.SilenceTimeout)
}

// converse ends the head that is queued on app, which may be a link to the app's
// host, and carries the rest of the exchange. A body that is still arriving goes
// up in its own goroutine while the response comes down.
func (c *client) converse(app *upstream.Conn) (reusable bool, err error) {
	c.conn.RelaxAcks(c.silence) // the connection's last request may have been for another app
	app.Watch(&c.dog, c.conn)

	var body *upload
	app.QueueString("\r\n")
	if c.inline {
		app.Queue(c.conn.Buffered()[:c.req.Length])
		_ = app.Send() // an app that stopped reading may have answered; the read tells
	} else {
		body = c.startUpload(app.Conn)
		defer func() { _ = body.abort() }() // every return below has its own error
	}

	if err := c.readFinalHead(app.Conn, body); err != nil {
		return false, c.explainNoResponse(err, body.abort())
	}
	if c.trace != nil && !c.relaying {
		c.trace.Answered(c.resp.Status, *c.cause(), c.arrived.Time())
		c.trace = nil
	}
	order := fieldValue(c.resp.Fields, "fly-replay")
	if c.replayed = order != nil && c.edge; order != nil && !c.edge {
		return c.takeReplay(app.Conn, body, order)
	}
	c.conn.StopRecording()
	if body.freeTape(false); c.resp.Status == http.StatusSwitchingProtocols {
		return false, c.switchProtocols(app.Conn, body)
	}
	// An app that refuses a request early will not read the rest of it.
	wantsRest := c.resp.Status < 300 && !c.resp.Close
	if !wantsRest && !body.wasRead() {
		c.keepAlive = false
	}
	if err := c.relayFinal(app.Conn); err != nil {
		return false, err
	}
	if wantsRest && !body.wasRead() {
		c.flush()
	}
	return body.finish(wantsRest) && !c.resp.Close && len(app.Buffered()) == 0, nil
}

// readFinalHead relays interim responses, and stops at any other.
func (c *client) readFinalHead(app *wire.Conn, body *upload) error {
	for first := true; ; first = false {
		var err error
		if c.relaying {
			err = c.readHostHead(app, body)
		} else {
			err = c.resp.Read(app, c.req.IsHead())
		}
		if err != nil && first && len(app.Buffered()) == 0 && isConnectionLost(err) {
			return errNoAnswer
		}
		if err != nil || c.resp.Status >= 200 || c.resp.Status == http.StatusSwitchingProtocols {
			return err
		}
		if err := c.relayInterim(); err != nil {
			return err
		}
	}
}

func (c *client) switchProtocols(app *wire.Conn, body *upload) error {
	if !c.req.Upgrade {
		return badResponse(wire.Malformed("it switches protocols, and the client did not ask to"))
	}
	if !body.finish(true) {
		return badResponse(io.ErrUnexpectedEOF)
	}
	if c.inline {
		c.conn.Discard(int(c.req.Length))
	}
	if !c.door.Raw {
		c.queueResponseFields()
		c.conn.QueueString("Connection: Upgrade\r\n")
		c.queueServerTiming()
		c.conn.QueueString("\r\n")
		c.conn.RequireAcks(c.silence)
	}
	c.join(app)
	return nil
}

// join leaves the client and the app to each other, until both have finished.
func (c *client) join(app *wire.Conn) {
	c.status, c.keepAlive = http.StatusSwitchingProtocols, false
	c.joined.Store(true)
	app.Watch(&c.dog, nil) // a half-close is part of their protocol
	c.proxy.tunnel(c.conn, app)
}
