package proxy

import (
	"context"
	"net"
	"time"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/upstream"
	"rouse/wakeup"
)

// In an upgrade, this process keeps the connections that it has accepted, and its successor takes the
// gates and the router. A request that no machine has admitted yet goes to the successor over a serial
// link, as it would to another host.

// successorTimeout bounds the wait for a successor that is still starting.
const successorTimeout = 2 * time.Minute

// successor is the process that has taken over from this one.
type successor struct {
	connect func(context.Context) (net.Conn, error)
	peer    wakeup.Peer
	// links makes each connection an upstream. It is closed, so it keeps none.
	links *upstream.Pool
}

// HandOver stops accepting, and from now on passes each request that needs a gate or the router to
// the successor. connect returns a connection whose other end is given to the successor's ServePredecessor.
// The caller then calls Gates.HandOver, and at last Shutdown.
func (p *Proxy) HandOver(connect func(context.Context) (net.Conn, error)) {
	next := &successor{connect: connect, peer: wakeup.Peer{Name: p.opts.Name}, links: upstream.NewPool(upstream.PoolOptions{})}
	next.links.Close()
	p.successor.Store(next)
	p.closeListeners()
	p.Withdraw()
	for _, d := range p.allDownstreams() {
		if d.callsHost.Load() && d.activity.idleFor() > 0 { // so that the machine's next call goes to the successor
			d.conn.Close()
		}
	}
}

// ServePredecessor serves one connection from the node's earlier process, in the background.
func (p *Proxy) ServePredecessor(conn net.Conn) {
	p.slots.edges.force() // the earlier process has admitted the request, and is giving its own slots up
	p.start(conn, &listener{edges: true, predecessor: true})
}

// searchAtSuccessor has the successor find a machine for the request's current target.
func (x *exchange) searchAtSuccessor() error {
	s := &x.steering
	ticket := s.ticket
	ticket.Again = ticket.Again || s.state == searching
	s.end()
	return x.sendToSuccessor(ticket, &s.current)
}

// sendToSuccessor takes a request to the successor's gate, or with steer to its router.
func (x *exchange) sendToSuccessor(ticket wakeup.Ticket, steer *wakeup.Steer) error {
	next := x.proxy.successor.Load()
	if latest := time.Now().Add(x.app.budget()); steer != nil || ticket.Until.After(latest) {
		ticket.Until = latest
	}
	step := wakeup.Step{Peer: &next.peer, Ticket: ticket, From: x.waitedFor}
	return x.sendOverLink(&step, steer, func(upstream.Constraints) (message.Upstream, error) {
		ctx, cancel := context.WithTimeout(x.proxy.ctx, successorTimeout)
		defer cancel()
		conn, err := next.connect(ctx)
		if err != nil {
			return nil, err
		}
		return next.links.NewConn(conn), nil
	})
}
