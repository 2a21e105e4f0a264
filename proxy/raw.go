package proxy

import (
	"strconv"
	"time"

	"rouse/internal/machine"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// A connection that is not HTTP takes a request's way through routes and gates, and
// counts there as one request for as long as it is open. To another host it goes as a
// request to upgrade, whose body is the first bytes, so they cost no extra round trip.
const (
	// rawSilence is long because a database's clients keep idle connections. TCP's
	// keep-alive finds those that have vanished.
	rawSilence = 24 * time.Hour
	// firstBytesWait is what a client that does not speak first loses by that.
	firstBytesWait = time.Millisecond
	rawAccepted    = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: tcp\r\nConnection: Upgrade\r\n\r\n"
)

func (c *client) serveRaw(r *route) {
	if !c.phase.CompareAndSwap(0, 1) {
		return
	}
	c.conn.AllowHalfClose()
	c.voice, c.rationed = rawVoice{c}, true
	c.state = state{arrived: wire.Now(), inline: true, door: machine.Door{Port: c.port, Raw: true}}
	if err := c.proxy.dispatch(r, c, wakeup.Ticket{Arrived: c.arrived.Time(), Budget: wakeup.NoBudget}, wakeup.Steer{}); err != nil {
		c.fail(r, failureOf(err))
	}
	r.metrics.count(c.status, c.dog.Moved().Sub(c.arrived))
}

// poseAsRequest gives a raw connection the head with which it goes to a host.
func (c *client) poseAsRequest() error {
	c.conn.Glance(firstBytesWait)
	return c.req.Parse([]byte("GET / HTTP/1.1\r\nHost: tcp\r\nUpgrade: tcp\r\nConnection: Upgrade\r\nContent-Length: " +
		strconv.Itoa(len(c.conn.Buffered())) + "\r\n\r\n"))
}

// forwardRaw joins the connection, which may be an edge's link, to the app.
func (c *client) forwardRaw(app *wire.Conn) {
	if c.edge {
		c.conn.QueueString(rawAccepted)
	}
	c.join(app)
}

// rawVoice has no way to say anything, so a refusal is a reset.
type rawVoice struct{ *client }

func (rawVoice) relayInterim() error { return nil }

func (rawVoice) relayFinal(*wire.Conn) error { return errNoAnswer }

func (rawVoice) flush() {}

func (v rawVoice) answer(r reply) {
	v.status = r.status
	v.breakOff()
}

func (v rawVoice) breakOff() { v.conn.Reset() }
