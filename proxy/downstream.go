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

// closedPhase is a downstream.phase that no request can begin from.
const closedPhase = math.MaxUint64

// downstream is a connection that the proxy has accepted: from a visitor, a machine or an edge.
type downstream struct {
	proxy *Proxy
	conn  *socket.Conn
	forwarded.Origin
	// port is the one that apps' configs name.
	port int
	// isEdge is set if the other end is a node, for which this one is the host.
	isEdge bool
	// caller and machines are set for a machine. target is then the app that it dialled, unless
	// each request names one.
	caller   machine.Caller
	machines Machines
	target   string

	// phase counts up: it is even while a shutdown may close the connection, and odd during a request.
	phase     atomic.Uint64
	drainSeen uint64 // one more than the phase at the shutdown's last look, or zero before its first
	// exchange serves the connection's requests, unless they come in streams.
	exchange atomic.Pointer[exchange]
	streams  atomic.Pointer[http2.Server]
}

func newDownstream(p *Proxy, conn net.Conn, edge bool) *downstream {
	d := &downstream{proxy: p, conn: socket.NewConn(conn), isEdge: edge}
	d.Remote, d.Local, d.Region = addrPortOf(conn.RemoteAddr()), addrPortOf(conn.LocalAddr()), p.opts.Region
	return d
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap().WithZone(""), tcp.AddrPort().Port())
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 80)
}

// beginFirst keeps a shutdown from closing a new connection as idle, and reports false if one has.
func (d *downstream) beginFirst() bool { return d.phase.CompareAndSwap(0, 1) }

// newExchange returns the exchange of a connection that has one request at a time.
func (d *downstream) newExchange() *exchange {
	x := &exchange{proxy: d.proxy, from: d, conn: d.conn}
	d.conn.SetWatch(socket.Watch{Timer: &x.timer})
	d.exchange.Store(x)
	return x
}

// serveHTTP1 serves a visitor's connection, or a serial link.
func (d *downstream) serveHTTP1() {
	opts := &d.proxy.opts
	x := d.newExchange()
	server := http1.NewServer(d.conn, d.closing)
	x.out = server
	firstPause := opts.HeadTimeout
	laterPause := opts.SilenceTimeout
	if d.isEdge {
		firstPause = link.SerialTimeout
		laterPause = link.SerialTimeout
	}
	x.timer.Start(firstPause)
	for pause := firstPause; ; pause = laterPause {
		x.timer.SetLimit(pause)
		idle := d.phase.Load()
		if idle == closedPhase || http1.AwaitRequest(d.conn, pause) != nil || !d.phase.CompareAndSwap(idle, idle+1) {
			return
		}
		x.serve(server.ReadRequest(opts.HeadTimeout))
		if !server.Next() {
			return
		}
		d.phase.Add(1)
	}
}

// closing reports whether the client is to make another connection for its next request.
func (d *downstream) closing() bool {
	return d.proxy.draining.Load() || !d.isEdge && d.proxy.withdrawn.Load()
}

// closeIfStillIdle closes a connection that has had no request since the last call, and
// has one with streams take no more. Only Shutdown calls it.
func (d *downstream) closeIfStillIdle() {
	if server := d.streams.Load(); server != nil {
		server.Drain()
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
	d.conn.Abort()
	if server := d.streams.Load(); server != nil {
		server.AbortAndCancel()
	}
	if x := d.exchange.Load(); x != nil {
		x.Cancel()
	}
}
