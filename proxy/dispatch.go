package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"rouse/internal/peer"
	"rouse/proxy/internal/h2"
	"rouse/proxy/internal/upstream"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// errUndelivered means that the request may safely go back to the gate.
var errUndelivered = errors.New("the machine took no connection")

// dispatch takes a request from gate to gate, until one admits it or its
// journey ends.
func (p *Proxy) dispatch(r *route, c *client, ticket wakeup.Ticket, steer wakeup.Steer) error {
	if c.bodies = r.bodies; c.rationed {
		defer r.seats.Add(-1)
		if r.seats.Add(1) > int64(cap(p.seats)/2) {
			return tooManyStreams
		}
	}
	if pass, ok := r.TryAdmit(&steer); ok {
		if err := deliver(r, c, pass); !errors.Is(err, errUndelivered) {
			return err
		}
		p.metrics.retries.Inc()
		ticket.Again = true
	}
	journey, losses := r.Begin(ticket, steer), 0
	defer journey.End()
	for {
		step, err := journey.Next()
		if err != nil {
			return err
		}
		switch c.waitedFor(step.From); {
		case step.Gate != nil:
			err = p.throughGate(r, step.Gate, c, step.Ticket)
		case step.Peer != nil:
			err = p.throughHost(r, c, step, &losses)
		default:
			err = p.hold(c, journey.Wait)
		}
		if !journey.Continue(err) {
			return err
		}
	}
}

// throughGate takes a request to one of a gate's machines, and goes back to the
// gate whenever a machine takes no connection.
func (p *Proxy) throughGate(r *route, gate *wakeup.Gate, c *client, ticket wakeup.Ticket) error {
	for ; ; ticket.Again = true {
		pass, err := p.admit(gate, c, ticket)
		if err != nil {
			return err
		}
		if err := deliver(r, c, pass); !errors.Is(err, errUndelivered) {
			return err
		}
		p.metrics.retries.Inc()
	}
}

// admit gets a pass, watching the visitor only if it may have to wait for one.
func (p *Proxy) admit(gate *wakeup.Gate, c *client, ticket wakeup.Ticket) (pass wakeup.Pass, err error) {
	if !ticket.Again {
		if pass, ok := gate.TryAdmit(ticket.Need, ticket.Want); ok {
			return pass, nil
		}
	}
	if !ticket.Need.Waits() {
		return gate.Admit(p.ctx, ticket)
	}
	admitted := false
	ticket.Cause = c.cause()
	err = p.hold(c, func(ctx context.Context) (err error) {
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
func (p *Proxy) hold(c *client, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(p.ctx)
	defer cancel(nil)
	stop := c.watch(func() { cancel(wire.ErrHungUp) })
	err := wait(ctx)
	stop() // looks once more, so that no app gets an abandoned request
	return cmp.Or(context.Cause(ctx), err)
}

// deliver forwards a request on a pass, and gives the pass back. It is sent
// again only if it is repeatable and a reused connection dropped it. When a new
// one does, the request itself may be what kills the app.
func deliver(r *route, c *client, pass wakeup.Pass) error {
	var unreachable error
	defer func() {
		if unreachable != nil {
			pass.Unreachable(unreachable)
		} else {
			pass.Release()
		}
	}()
	backend := pass.Endpoint.Behind(c.door)
	if backend == nil {
		return noSuchPort(r.app, c.door.Port)
	}
	pool := r.pools.of(pass.Endpoint, backend)
	conn, err := pool.connect(c, true)
	for err == nil {
		reused := conn.Reused
		err = c.use(pool.idle, conn, func() (bool, error) { return c.forward(conn, pass, backend) })
		if !reused || !errors.Is(err, errNoAnswer) || !c.repeatable() {
			return err
		}
		// Most likely the app had closed the idle connection.
		if conn, err = pool.connect(c, false); errors.Is(err, syscall.ECONNREFUSED) {
			return errNoAnswer // no, it died, and this must not go on to the next machine
		}
	}
	if peer.OutOfSockets(err) {
		return overloaded(err)
	}
	unreachable = explainDial(backend.Addr, err)
	return errUndelivered
}

// use has carry use conn, and then keeps it or closes it. Whoever takes it from
// c.upstream meanwhile may close it, so it is then not kept.
func (c *client) use(pool *upstream.Pool, conn *upstream.Conn, carry func() (reusable bool, err error)) (err error) {
	reusable := false
	c.upstream.Store(conn)
	defer func() {
		if c.upstream.Swap(nil) != nil && reusable {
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
	} else if errors.Is(err, h2.ErrNotHTTP2) {
		return fmt.Errorf("port %s does not answer in HTTP/2 without TLS, as h2_backend says that it will", port)
	}
	return fmt.Errorf("port %s is not accepting connections: set a hard_limit that the app can keep up with", port)
}
