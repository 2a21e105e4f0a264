package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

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
	// forward carries the exchange over conn, and reports whether conn is fit
	// for another. It fails with errNoAnswer if the app hung up without a byte.
	forward(conn *upstream.Conn, pass wakeup.Pass) (reusable bool, err error)
}

// errUndelivered means that the exchange may safely go back to the gate.
var errUndelivered = errors.New("the machine took no connection")

// dispatch takes an exchange to one of its app's machines, and goes back to the
// gate, until the budget ends, whenever a machine takes no connection.
func (p *Proxy) dispatch(r *route, x exchange, ticket wakeup.Ticket) error {
	for ; ; ticket.Again = true {
		pass, err := p.admit(r, x, ticket)
		if err != nil {
			return err
		}
		if err := deliver(r.pool(pass.Endpoint), x, pass); !errors.Is(err, errUndelivered) {
			return err
		}
		p.metrics.retries.Inc()
	}
}

// admit gets a pass, watching the visitor only if it has to wait for one.
func (p *Proxy) admit(r *route, x exchange, ticket wakeup.Ticket) (wakeup.Pass, error) {
	if !ticket.Again {
		if pass, ok := r.gate.TryAdmit(); ok {
			return pass, nil
		}
	}
	ctx, cancel := context.WithCancelCause(p.ctx)
	defer cancel(nil)
	stop := x.watch(func() { cancel(wire.ErrHungUp) })
	pass, err := r.gate.Admit(ctx, ticket)
	stop() // looks once more, so that no app gets an abandoned request
	if ctx.Err() == nil {
		return pass, err
	}
	if err == nil {
		pass.Release()
	}
	return wakeup.Pass{}, context.Cause(ctx)
}

// deliver forwards an exchange on a pass, and gives the pass back. It is sent
// again only if it is repeatable and a reused connection dropped it. When a new
// one does, the request itself may be what kills the app.
func deliver(pool *upstream.Pool, x exchange, pass wakeup.Pass) error {
	var unreachable error
	defer func() {
		if unreachable != nil {
			pass.Unreachable(unreachable)
		} else {
			pass.Release()
		}
	}()
	conn, err := pool.Get(x.repeatable())
	for err == nil {
		reused := conn.Reused
		if err := use(pool, conn, x, pass); !reused || !errors.Is(err, errNoAnswer) || !x.repeatable() {
			return err
		}
		// Most likely the app had closed the idle connection.
		if conn, err = pool.Dial(); errors.Is(err, syscall.ECONNREFUSED) {
			return errNoAnswer // no, it died, and this must not go on to the next machine
		}
	}
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return overloaded(err)
	}
	unreachable = explainDial(pass.Endpoint.Addr, err)
	return errUndelivered
}

func use(pool *upstream.Pool, conn *upstream.Conn, x exchange, pass wakeup.Pass) (err error) {
	reusable := false
	defer func() {
		if reusable {
			pool.Put(conn)
		} else {
			conn.Close()
		}
	}()
	reusable, err = x.forward(conn, pass)
	return err
}

func explainDial(addr string, err error) error {
	_, port, _ := net.SplitHostPort(addr)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens on port %s any more", port)
	}
	return fmt.Errorf("port %s is not accepting connections: set a hard_limit that the app can keep up with", port)
}
