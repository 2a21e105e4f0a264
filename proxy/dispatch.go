package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"rouse/internal/peer"
	"rouse/proxy/internal/upstream"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// exchange is one request, or one raw connection, as the forwarding core sees
// it. The core admits, dials and retries; the protocol does the rest.
type exchange interface {
	// watch calls gone if the visitor leaves before stop is called.
	watch(gone func()) (stop func())
	// repeatable reports whether an app may be sent the exchange twice.
	repeatable() bool
	// waitedFor is told why the exchange was held, or nothing.
	waitedFor(from string)
	// forward carries the exchange over conn, and reports whether conn is fit
	// for another. It fails with errNoAnswer if the app hung up without a byte.
	forward(conn *upstream.Conn, pass wakeup.Pass) (reusable bool, err error)
	// relay is forward to another host's gate, which may refuse the exchange.
	relay(link *upstream.Conn, app string, step wakeup.Step) (reusable bool, err error)
}

// errUndelivered means that the exchange may safely go back to the gate.
var errUndelivered = errors.New("the machine took no connection")

// dispatch takes an exchange from gate to gate, until one admits it or its
// journey ends.
func (p *Proxy) dispatch(r *route, x exchange, ticket wakeup.Ticket) error {
	if pass, ok := r.TryAdmit(); ok {
		if err := deliver(r, x, pass); !errors.Is(err, errUndelivered) {
			return err
		}
		p.metrics.retries.Inc()
		ticket.Again = true
	}
	journey, losses := r.Begin(ticket), 0
	defer journey.End()
	for {
		step, err := journey.Next()
		if err != nil {
			return err
		}
		switch x.waitedFor(step.From); {
		case step.Gate != nil:
			err = p.throughGate(r, step.Gate, x, step.Ticket)
		case step.Peer != nil:
			err = p.throughHost(r, x, step, &losses)
		default:
			err = p.hold(x, journey.Wait)
		}
		if !journey.Continue(err) {
			return err
		}
	}
}

// throughGate takes an exchange to one of a gate's machines, and goes back to the
// gate whenever a machine takes no connection.
func (p *Proxy) throughGate(r *route, gate *wakeup.Gate, x exchange, ticket wakeup.Ticket) error {
	for ; ; ticket.Again = true {
		pass, err := p.admit(gate, x, ticket)
		if err != nil {
			return err
		}
		if err := deliver(r, x, pass); !errors.Is(err, errUndelivered) {
			return err
		}
		p.metrics.retries.Inc()
	}
}

// admit gets a pass, watching the visitor only if it may have to wait for one.
func (p *Proxy) admit(gate *wakeup.Gate, x exchange, ticket wakeup.Ticket) (pass wakeup.Pass, err error) {
	if !ticket.Again {
		if pass, ok := gate.TryAdmit(ticket.Need); ok {
			return pass, nil
		}
	}
	if !ticket.Need.Waits() {
		return gate.Admit(p.ctx, ticket)
	}
	admitted := false
	err = p.hold(x, func(ctx context.Context) (err error) {
		pass, err = gate.Admit(ctx, ticket)
		admitted = err == nil
		return err
	})
	if admitted && err != nil {
		pass.Release()
	}
	return pass, err
}

// hold calls wait with a context that ends if the visitor leaves.
func (p *Proxy) hold(x exchange, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(p.ctx)
	defer cancel(nil)
	stop := x.watch(func() { cancel(wire.ErrHungUp) })
	err := wait(ctx)
	stop() // looks once more, so that no app gets an abandoned request
	return cmp.Or(context.Cause(ctx), err)
}

// deliver forwards an exchange on a pass, and gives the pass back. It is sent
// again only if it is repeatable and a reused connection dropped it. When a new
// one does, the request itself may be what kills the app.
func deliver(r *route, x exchange, pass wakeup.Pass) error {
	var unreachable error
	defer func() {
		if unreachable != nil {
			pass.Unreachable(unreachable)
		} else {
			pass.Release()
		}
	}()
	var err error
	pool := r.pools.of(pass.Endpoint)
	conn := pool.Get(x.repeatable())
	if conn == nil {
		conn, err = upstream.Dial(pass.Endpoint.Addr, pass.Endpoint.VM)
	}
	for err == nil {
		reused := conn.Reused
		err = use(pool, conn, func() (bool, error) { return x.forward(conn, pass) })
		if !reused || !errors.Is(err, errNoAnswer) || !x.repeatable() {
			return err
		}
		// Most likely the app had closed the idle connection.
		if conn, err = upstream.Dial(pass.Endpoint.Addr, pass.Endpoint.VM); errors.Is(err, syscall.ECONNREFUSED) {
			return errNoAnswer // no, it died, and this must not go on to the next machine
		}
	}
	if peer.OutOfSockets(err) {
		return overloaded(err)
	}
	unreachable = explainDial(pass.Endpoint.Addr, err)
	return errUndelivered
}

// use has carry use conn, and then keeps it or closes it.
func use(pool *upstream.Pool, conn *upstream.Conn, carry func() (reusable bool, err error)) (err error) {
	reusable := false
	defer func() {
		if reusable {
			pool.Put(conn)
		} else {
			conn.Close()
		}
	}()
	reusable, err = carry()
	return err
}

func explainDial(addr string, err error) error {
	_, port, _ := net.SplitHostPort(addr)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens on port %s any more", port)
	}
	return fmt.Errorf("port %s is not accepting connections: set a hard_limit that the app can keep up with", port)
}
