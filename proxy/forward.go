package proxy

import (
	"cmp"
	"errors"
	"io"
	"net/http"

	"rouse/proxy/internal/upstream"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// forward sends the request to the app and the response back.
func (c *client) forward(app *upstream.Conn, pass wakeup.Pass) (reusable bool, err error) {
	c.silence = cmp.Or(pass.Endpoint.Silence, c.proxy.opts.SilenceTimeout)
	c.dog.Start(c.silence)
	if c.waitedFor(pass.From); c.from != "" {
		c.waited = c.dog.Moved().Sub(c.arrived)
	}
	if c.edgeRecords {
		c.tellEdge(hopAdmitted)
	}
	c.queueRequestHead(app.Conn)
	return c.converse(app)
}

// converse ends the head that is queued on app, which may be a link to the app's
// host, and carries the rest of the exchange. A body that is still arriving goes
// up in its own goroutine while the response comes down.
func (c *client) converse(app *upstream.Conn) (reusable bool, err error) {
	c.upstream.Store(app)
	defer c.upstream.Store(nil)
	c.conn.RelaxAcks(c.silence) // the connection's last request may have been for another app
	app.Watch(&c.dog, c.conn)

	var body *upload
	app.QueueString("\r\n")
	if c.inline {
		app.Queue(c.conn.Buffered()[:c.req.Length])
		_ = app.Flush() // an app that stopped reading may have answered; the read tells
	} else {
		body = c.startUpload(app.Conn)
		defer func() { _ = body.abort() }() // every return below has its own error
	}

	if err := c.readFinalHead(app.Conn, body); err != nil {
		return false, c.explainNoResponse(err, body.abort())
	}
	if c.resp.Status == http.StatusSwitchingProtocols {
		return false, c.switchProtocols(app.Conn, body)
	}
	// An app that refuses a request early will not read the rest of it.
	wantsRest := c.resp.Status < 300 && !c.resp.Close
	if !wantsRest && !body.wasRead() {
		c.keepAlive = false
	}
	if err := c.relayResponse(app.Conn); err != nil {
		return false, err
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
		if c.req.HTTP10 {
			continue
		}
		c.queueResponseFields()
		c.conn.QueueString("\r\n")
		if c.conn.Flush() != nil {
			return wire.ErrHungUp
		}
	}
}

func (c *client) relayResponse(app *wire.Conn) error {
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
	c.queueResponseFields()
	c.conn.QueueString("Connection: Upgrade\r\n")
	c.queueServerTiming()
	c.conn.QueueString("\r\n")
	c.status, c.keepAlive = c.resp.Status, false
	app.Watch(&c.dog, nil) // a half-close is part of the new protocol
	c.conn.RequireAcks(c.silence)
	c.proxy.tunnel(c.conn, app)
	return nil
}
