package proxy

import (
	"bytes"
	"net"
	"time"

	"rouse/internal/machine"
	"rouse/proxy/internal/proxyheader"
	"rouse/proxy/internal/wire"
)

// entrance is what a listener is for.
type entrance struct {
	// edges is set for other nodes' links, and machines for this host's machines.
	edges    bool
	machines Machines
	// port is the one that apps' configs name.
	port int
	tls  bool
	// raw is set if the connections are not HTTP. With TLS, each app decides that.
	raw bool
	// sole is the port's app, if it has only one.
	sole string
}

// enter is a connection's life: who it is from, what it speaks, and then its requests.
func (c *client) enter(socket net.Conn, e *entrance) {
	if e.edges {
		if c.welcomeEdge(socket) {
			c.serve()
		}
		return
	}
	c.dog.Start(c.proxy.opts.HeadTimeout)
	raw, h2, refused := c.meet(socket, e)
	switch {
	case refused != nil:
		c.proxy.count(nil, c, refused)
	case raw != nil:
		c.serveRaw(raw)
	case h2 || !c.secure && c.beginsHTTP2():
		c.serveHTTP2()
	default:
		c.version = "1.1"
		c.fields = c.fieldsFor(c.direct(), c.proxy.opts.Region)
		c.serve()
	}
}

// meet reads what comes before the first request. It returns the app of a connection
// that is not HTTP, or whether it has agreed on HTTP/2.
func (c *client) meet(socket net.Conn, e *entrance) (raw *route, h2 bool, refused *failure) {
	opts := &c.proxy.opts
	deadline := time.Now().Add(opts.HeadTimeout)
	if c.port = e.port; e.machines != nil {
		raw, refused = c.meetMachine(socket, e.machines)
		return raw, false, refused
	}
	if listed(opts.ProxyProtocol, c.remote.Addr()) {
		remote, local, err := proxyheader.Read(socket, deadline)
		if err != nil {
			return nil, false, badProxyHeader(err)
		} else if remote.IsValid() {
			c.remote, c.local = remote, local
		}
	}
	switch c.trusted = listed(opts.TrustedProxies, c.remote.Addr()); {
	case e.tls:
		return c.shakeHands(e, deadline)
	case e.raw:
		if raw = c.proxy.rawRoute(c.proxy.routeOf(e.sole), e.port); raw == nil {
			return nil, false, noSuchPort(e.sole, e.port)
		}
	}
	return raw, false, nil
}

// rawRoute returns r if that app takes visitors' connections on a port, unread.
func (p *Proxy) rawRoute(r *route, port int) *route {
	if config := r.publicConfig(); config != nil {
		if service, _ := config.Behind(machine.Door{Port: port, Raw: true}); service >= 0 {
			return r
		}
	}
	return nil
}

// beginsHTTP2 looks for the preface of a client that knows that it may use HTTP/2.
func (c *client) beginsHTTP2() bool {
	preface := []byte("PRI *")
	if wire.AwaitRequest(c.conn) != nil {
		c.phase.Store(closedPhase)
		return false
	}
	for len(c.conn.Buffered()) < len(preface) && bytes.HasPrefix(preface, c.conn.Buffered()) {
		if c.conn.Fill() != nil {
			break
		}
	}
	return bytes.HasPrefix(c.conn.Buffered(), preface)
}
