package proxy

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"time"

	"rouse/internal/model/machine"
)

const (
	acceptRetry = 20 * time.Millisecond
	// drainTick is how long an idle client is given to send another request
	// during a shutdown, and so to be told that the connection will close.
	drainTick = 100 * time.Millisecond
)

// Serve accepts visitors without TLS in the background, until Shutdown.
func (p *Proxy) Serve(from net.Listener) { p.serve(from, fixed(&listener{port: machine.PortHTTP})) }

func fixed(l *listener) func() *listener { return func() *listener { return l } }

// serve asks for the port's purpose with each connection.
func (p *Proxy) serve(from net.Listener, purpose func() *listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining.Load() {
		from.Close()
		return
	}
	p.listeners[from] = struct{}{}
	p.serving.Go(func() {
		p.accept(from, purpose)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, from)
	})
}

func (p *Proxy) accept(from net.Listener, purpose func() *listener) {
	var complained time.Time
	for {
		conn, err := from.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // descriptors or memory have run out, and the clients wait in the kernel
			if time.Since(complained) > 10*time.Second {
				complained = time.Now()
				p.opts.Logger.Error("connections cannot be accepted for now", "error", err)
			}
			time.Sleep(acceptRetry)
		case p.slots.await(p.accepting.Done()):
			p.start(conn, purpose())
		default:
			conn.Close()
			return
		}
	}
}

// start serves a connection that has a slot.
func (p *Proxy) start(conn net.Conn, l *listener) {
	d := newDownstream(p, conn, l.edges)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.downstreams[d] = struct{}{}
	p.serving.Go(func() {
		defer p.closeDownstream(d)
		defer p.recoverPanic()
		d.serve(conn, l)
	})
}

func (p *Proxy) closeDownstream(d *downstream) {
	d.conn.Close()
	p.mu.Lock()
	delete(p.downstreams, d)
	p.mu.Unlock()
	p.slots.release()
}

func (p *Proxy) allDownstreams() []*downstream {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.downstreams))
}

// Shutdown stops accepting, and lets requests finish, held ones too, until ctx
// ends. Then it refuses those still held and cuts the rest off. It returns when
// every connection is closed, and reports whether all of them finished.
func (p *Proxy) Shutdown(ctx context.Context) (clean bool) {
	p.Withdraw()
	p.mu.Lock()
	p.draining.Store(true)
	p.stopAccepting()
	for from := range p.listeners {
		from.Close()
	}
	p.mu.Unlock()

	for p.slots.used.Load() > 0 && ctx.Err() == nil {
		for _, d := range p.allDownstreams() {
			d.closeIfStillIdle()
		}
		p.awaitNoClients(drainTick)
	}
	clean = p.slots.used.Load() == 0
	p.cancel()
	p.awaitNoClients(drainTick) // for the refusals to be written
	for _, d := range p.allDownstreams() {
		d.abort()
	}
	p.background.Close()
	p.serving.Wait()
	p.services.Close()
	return clean
}

func (p *Proxy) awaitNoClients(limit time.Duration) {
	for deadline := time.Now().Add(limit); p.slots.used.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(limit / 20)
	}
}
