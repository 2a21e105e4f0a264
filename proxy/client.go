package proxy

import (
	"math"
	"net"
	"sync/atomic"
	"time"

	"rouse/internal/machine"
	"rouse/proxy/internal/upstream"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// lingerTime is how long a client that is still sending gets to read its answer.
const lingerTime = 2 * time.Second

// closedPhase is a client.phase that no request can begin from.
const closedPhase = math.MaxUint64

// client is one connection, or one stream of HTTP/2. Its requests are served one at a time.
type client struct {
	proxy *Proxy
	conn  *wire.Conn
	dog   wire.Watchdog
	origin
	voice
	// edge is set if the other end is a node, and not a visitor.
	edge bool
	// rationed is set for a stream, which costs its client little, and a raw connection, which
	// may stay for long. One app gets only a share of the seats for those.
	rationed bool

	req  wire.Request
	resp wire.Response
	state

	// phase counts up: it is even between requests and odd during one.
	phase     atomic.Uint64
	drainSeen uint64 // one more than the phase that the shutdown last saw
	upstream  atomic.Pointer[upstream.Conn]
	// resendable is set while the request waits on a link, and could go elsewhere.
	resendable atomic.Bool
	// joined is set once the exchange is bytes, whose end nothing but a close marks.
	joined atomic.Bool
}

// state is what a client knows of its current request.
type state struct {
	arrived wire.Instant
	door    machine.Door
	// bodies is its app's allowance, and endpoint the machine on this host that has it.
	bodies   *wire.Allowance
	endpoint *wakeup.Endpoint
	// trace is set for the first request after a wake.
	trace *wakeup.Trace
	// steered is lines that tell the app how it came to get the request.
	steered string
	// replayed is set on a host whose app has ordered a replay, which is the edge's to do.
	replayed bool
	// waited and from are set if the request was held.
	waited time.Duration
	from   string
	// silence is how long the exchange may carry no byte.
	silence time.Duration
	// inline is set if the whole body is in the connection's buffer, where it
	// stays until the request is over, so that it can be sent again.
	inline bool
	// unread is set while part of the request has yet to be read.
	unread bool
	// relaying is set while the request goes to another host, and edgeRecords if
	// it came from an edge that waits to hear hopAdmitted.
	relaying, edgeRecords bool
	// status is that of the final response, once its head is queued.
	status    int
	keepAlive bool
}

func newClient(p *Proxy, socket net.Conn, edge bool) *client {
	c := &client{proxy: p, edge: edge, conn: wire.NewConn(socket)}
	c.voice, c.remote, c.local = http1{c}, addrPortOf(socket.RemoteAddr()), addrPortOf(socket.LocalAddr())
	c.conn.Watch(&c.dog, nil)
	return c
}

func (c *client) serve() {
	for idleLimit := c.proxy.opts.HeadTimeout; ; idleLimit = c.proxy.opts.SilenceTimeout {
		if c.edge {
			idleLimit = linkTimeout
		}
		c.dog.Start(idleLimit)
		idle := c.phase.Load()
		if idle == closedPhase || wire.AwaitRequest(c.conn) != nil || !c.phase.CompareAndSwap(idle, idle+1) {
			return
		}
		c.serveRequest(c.req.Read(c.conn, c.proxy.opts.HeadTimeout))
		if !c.keepAlive {
			if c.unread || len(c.conn.Buffered()) > 0 {
				c.conn.Linger(lingerTime)
			} else if c.secure {
				c.conn.CloseWrite()
			}
			return
		}
		c.conn.Trim()
		c.req.Trim()
		c.resp.Trim()
		c.phase.Add(1)
	}
}

// serveRequest takes the outcome of reading a head.
func (c *client) serveRequest(err error) {
	if c.state = (state{unread: true}); err != nil {
		c.fail(nil, badHead(err))
		return
	}
	c.arrived = c.dog.Moved()
	c.inline = c.req.Length >= 0 && c.req.Length <= int64(len(c.conn.Buffered()))
	c.unread, c.keepAlive = !c.inline, !c.req.Close
	if c.edge {
		c.serveHop()
	} else {
		c.serveVisitor()
	}
	if c.inline && c.keepAlive {
		c.conn.Discard(int(c.req.Length))
	}
}

// serveVisitor is the request path: route, dispatch, answer, count.
func (c *client) serveVisitor() {
	if string(c.req.Method) == "CONNECT" {
		c.fail(nil, noConnect)
		return
	} else if c.answerWellKnown() || c.answerSelf() {
		return
	}
	r, port, refused := c.route()
	if refused != nil {
		c.fail(nil, refused)
		return
	}
	if budget, course, refused := requested(c.req.Fields); refused != nil {
		c.fail(r, refused)
	} else if !c.redirectToHTTPS(port) {
		if err := c.admitOrAnswer(r, wakeup.Ticket{Arrived: c.arrived.Time(), Budget: budget}, course); err != nil {
			c.fail(r, failureOf(err))
		}
	}
	r.metrics.count(c.status, c.dog.Moved().Sub(c.arrived))
}

// repeatable reports whether an app may be sent the request twice.
func (c *client) repeatable() bool {
	return c.inline && c.req.Safe() && (!c.door.Raw || c.req.Length == 0)
}

// waitedFor keeps the most telling of the reasons for which the request was held.
func (c *client) waitedFor(from string) {
	if c.from == "" || c.from != wakeup.FromPlaced && from != "" && from != wakeup.FromBusy {
		c.from = from
	}
}

// watch calls gone if the visitor leaves before stop is called.
func (c *client) watch(gone func()) (stop func()) {
	if c.edge {
		c.tellEdge(hopHeld)
	}
	var allowance *wire.Allowance
	if c.unread {
		allowance = c.bodies
	}
	stopWatching := c.conn.OnHangUp(allowance, gone)
	return func() {
		stopWatching()
		if c.conn.HungUp() {
			gone()
		}
	}
}

// closeIfStillIdle closes a connection that has had no request since the last
// call. Only Shutdown calls it.
func (c *client) closeIfStillIdle() {
	phase := c.phase.Load()
	if phase%2 == 0 && phase+1 == c.drainSeen && c.phase.CompareAndSwap(phase, closedPhase) {
		if c.edge && phase > 0 {
			c.conn.CloseAfter(farewell)
		} else {
			c.conn.Close()
		}
	}
	c.drainSeen = phase + 1
}

func (c *client) cutOff() {
	c.conn.Reset()
	if conn := c.upstream.Swap(nil); conn != nil {
		conn.Close()
	}
}
