package proxy

import (
	"math"
	"net"
	"net/netip"
	"sync/atomic"

	"rouse/internal/model/machine"
	"rouse/proxy/internal/forwarded"
	"rouse/proxy/internal/http1"
	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/link"
	"rouse/proxy/internal/socket"
)

// closedPhase is the downstream.phase of a connection on which no request may begin any more.
const closedPhase = math.MaxUint64

// transport is a connection that any goroutine may end. After Abort, the client cannot take a response for a whole one.
type transport interface {
	Close()
	Abort()
}

// downstream is a connection that the proxy has accepted: from a visitor, a machine or an edge.
type downstream struct {
	proxy *Proxy
	// transport is conn, or else a *quicConn.
	transport transport
	conn      *socket.Conn
	forwarded.Origin
	// port is the port that the connection came to, as apps' configs number it.
	port int
	// isEdge is set if the connection is a link from an edge, so that this node acts as the host.
	// isPredecessor is set too if that edge is the node's own earlier process, in an upgrade.
	isEdge, isPredecessor bool
	// caller and machines are set if the connection is from a machine on this host. dialledApp is then
	// the app whose address the machine dialled, or empty if each request names an app.
	caller     machine.Caller
	machines   Machines
	dialledApp string
	// fromStack is set if that app is in the machine's stack, and so takes the connection at any port.
	fromStack bool
	// offersHTTP3 is set if the client could come back over QUIC.
	offersHTTP3 bool

	// phase counts up. It is even between requests, when a shutdown may close the connection, and odd during a request.
	phase     atomic.Uint64
	drainSeen uint64 // one more than the phase at the last closeIfStillIdle, or zero before the first
	activity  activity
	accepted  socket.Instant
	// lastRequest is set if the connection is to close after its next response.
	lastRequest atomic.Bool
	// callsHost is set once a machine has used the connection for a request to its own host.
	callsHost atomic.Bool

	// An HTTP/1 or raw connection has one exchange. An HTTP/2 connection has streams, with an exchange each.
	exchange atomic.Pointer[exchange]
	streams  atomic.Pointer[http2.Server]
}

func newDownstream(p *Proxy, conn net.Conn, l *listener) *downstream {
	d := p.downstreamBetween(conn.RemoteAddr(), conn.LocalAddr())
	d.conn = socket.NewConn(conn)
	d.transport = d.conn
	d.isEdge = l.edges
	d.isPredecessor = l.predecessor
	return d
}

func (p *Proxy) downstreamBetween(remote, local net.Addr) *downstream {
	d := &downstream{proxy: p, accepted: socket.Now()}
	d.activity.idleSince = d.accepted
	d.Remote = addrPortOf(remote)
	d.Local = addrPortOf(local)
	d.Region = p.opts.Region
	return d
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	if ip, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		return netip.AddrPortFrom(ip.AddrPort().Addr().Unmap().WithZone(""), ip.AddrPort().Port())
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 80)
}

// beginFirst keeps a shutdown from closing a new connection as idle. It reports false if a shutdown already has.
func (d *downstream) beginFirst() bool { return d.phase.CompareAndSwap(0, 1) }

// newExchange returns the exchange of a connection that has one request at a time.
func (d *downstream) newExchange() *exchange {
	x := &exchange{proxy: d.proxy, from: d, conn: d.conn}
	d.conn.SetWatch(socket.Watch{Timer: &x.timer})
	d.exchange.Store(x)
	return x
}

// serveHTTP1 serves HTTP/1 requests one after another, from a visitor or over a serial link.
func (d *downstream) serveHTTP1() {
	opts := &d.proxy.opts
	x := d.newExchange()
	server := http1.NewServer(d.conn, d.closing)
	x.out = server
	firstWait := opts.HeadTimeout
	laterWait := opts.SilenceTimeout
	if d.isEdge {
		firstWait = link.SerialTimeout
		laterWait = link.SerialTimeout
	}
	x.timer.Start(firstWait)
	for wait := firstWait; ; wait = laterWait {
		x.timer.SetLimit(wait)
		idle := d.phase.Load()
		if idle != closedPhase && http1.AwaitRequest(d.conn, wait) != nil {
			return
		}
		if idle == closedPhase || !d.phase.CompareAndSwap(idle, idle+1) { // a shutdown is closing the connection
			if d.isEdge { // this goroutine's close could come before the shutdown has written its own refusal
				d.conn.CloseAfter(link.ShutdownRefusal())
			}
			return
		}
		x.serve(server.ReadRequest(opts.HeadTimeout))
		if !server.Next() {
			return
		}
		d.phase.Add(1)
	}
}

// closing reports whether the client should make a new connection for its next request.
func (d *downstream) closing() bool {
	return d.proxy.draining.Load() || d.isPredecessor || d.lastRequest.Load() || !d.isEdge && d.proxy.withdrawn.Load()
}

// closeIfStillIdle closes a connection that has had no request since the last call, and tells an
// HTTP/2 or HTTP/3 connection to take no more streams. Only Shutdown calls it.
func (d *downstream) closeIfStillIdle() {
	if conn, isQUIC := d.transport.(*quicConn); isQUIC {
		conn.drain()
		if d.activity.idleFor() > quicLinger {
			conn.Close()
		}
		return
	}
	if server := d.streams.Load(); server != nil {
		server.Drain()
		return
	}
	if d.proxy.successor.Load() != nil && (!d.isEdge || d.isPredecessor) && d.activity.idleFor() < handoverIdle {
		return
	}
	phase := d.phase.Load()
	if phase%2 == 0 && phase+1 == d.drainSeen && d.phase.CompareAndSwap(phase, closedPhase) {
		if d.isEdge && phase > 0 {
			d.conn.CloseAfter(link.ShutdownRefusal())
		} else {
			d.conn.Close()
		}
	}
	d.drainSeen = phase + 1
}

func (d *downstream) abort() {
	d.transport.Abort()
	if server := d.streams.Load(); server != nil {
		server.AbortAndCancel()
	}
	if x := d.exchange.Load(); x != nil {
		x.Cancel()
	}
}
