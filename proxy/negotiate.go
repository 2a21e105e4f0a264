package proxy

import (
	"bytes"
	"net"
	"sync"
	"time"

	"rouse/internal/model/machine"
	"rouse/proxy/internal/forwarded"
	"rouse/proxy/internal/http1"
	"rouse/proxy/internal/proxyheader"
	"rouse/proxy/internal/socket"
)

// listener is what the connections to one port are for.
type listener struct {
	// edges is set for other nodes' links, and machines for this host's machines.
	edges    bool
	machines Machines
	// port is the one that apps' configs name.
	port int
	tls  bool
	// raw is set if the connections are not HTTP. With TLS, each app decides that.
	raw bool
	// onlyApp is the port's app, if it has only one.
	onlyApp string
}

// protocol is what a connection speaks. The zero value is HTTP/1.
type protocol struct {
	http2 bool
	// raw is the app of a connection that is not HTTP.
	raw *route
}

// serve is a connection's life: who it is from, what it speaks, and then its requests.
func (d *downstream) serve(conn net.Conn, l *listener) {
	if l.edges {
		d.serveEdge(conn)
		return
	}
	proto, refused := d.negotiate(conn, l)
	switch {
	case refused != nil:
		d.proxy.countFailure(nil, d, refused)
	case proto.raw != nil:
		d.serveRaw(proto.raw)
	case proto.http2:
		d.Version = "2"
		d.serveHTTP2()
	default:
		d.Version = "1.1"
		d.serveHTTP1()
	}
}

// negotiate reads what comes before the first request.
func (d *downstream) negotiate(conn net.Conn, l *listener) (proto protocol, refused *failure) {
	var timer socket.IdleTimer
	timer.Start(d.proxy.opts.HeadTimeout)
	d.conn.SetWatch(socket.Watch{Timer: &timer})
	deadline := time.Now().Add(d.proxy.opts.HeadTimeout)
	d.port = l.port
	if l.machines != nil {
		proto.raw, refused = d.identifyMachine(conn, l.machines)
	} else {
		refused = d.identifyVisitor(conn, deadline)
	}
	switch {
	case refused != nil || proto.raw != nil:
	case l.tls:
		// A handshake grows its goroutine's stack, which an idle connection should not keep.
		var shaking sync.WaitGroup
		refused = errClientLeft
		shaking.Go(func() {
			defer d.proxy.recoverPanic()
			proto, refused = d.acceptTLS(l, deadline)
		})
		shaking.Wait()
	case l.raw:
		proto.raw = d.proxy.rawRoute(d.proxy.routeOf(l.onlyApp), l.port)
		if proto.raw == nil {
			refused = noSuchPort(l.onlyApp, l.port)
		}
	default:
		proto.http2 = d.beginsHTTP2()
	}
	return proto, refused
}

func (d *downstream) identifyVisitor(conn net.Conn, deadline time.Time) *failure {
	opts := &d.proxy.opts
	if forwarded.Listed(opts.ProxyProtocol, d.Remote.Addr()) {
		remote, local, err := proxyheader.Read(conn, deadline)
		if err != nil {
			return badProxyHeader(err)
		}
		if remote.IsValid() {
			d.Remote = remote
			d.Local = local
		}
	}
	if forwarded.Listed(opts.TrustedProxies, d.Remote.Addr()) {
		d.Trusted = opts.TrustedProxies
	}
	return nil
}

// rawRoute returns r if that app takes visitors' connections on a port, unread.
func (p *Proxy) rawRoute(r *route, port int) *route {
	if config := r.publicConfig(); config != nil {
		if service, _ := config.ServiceAt(machine.Ingress{Port: port, Raw: true}); service >= 0 {
			return r
		}
	}
	return nil
}

// beginsHTTP2 looks for the preface of a client that knows that it may use HTTP/2.
func (d *downstream) beginsHTTP2() bool {
	preface := []byte("PRI *")
	if http1.AwaitRequest(d.conn, d.proxy.opts.HeadTimeout) != nil {
		d.phase.Store(closedPhase)
		return false
	}
	for len(d.conn.Buffered()) < len(preface) && bytes.HasPrefix(preface, d.conn.Buffered()) {
		if d.conn.Fill() != nil {
			break
		}
	}
	return bytes.HasPrefix(d.conn.Buffered(), preface)
}
