package proxy

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"time"

	"rouse/internal/machine"
)

const (
	acceptRetry = 20 * time.Millisecond
	// drainTick is how long an idle client is given to send another request
	// during a shutdown, and so to be told that the connection will close.
	drainTick = 100 * time.Millisecond
)

// Serve accepts visitors without TLS in the background, until Shutdown.
func (p *Proxy) Serve(listener net.Listener) {
	p.serve(listener, fixed(&entrance{port: machine.PortHTTP}))
}

func fixed(e *entrance) func() *entrance { return func() *entrance { return e } }

// serve asks for the listener's purpose with each connection.
func (p *Proxy) serve(listener net.Listener, purpose func() *entrance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining.Load() {
		listener.Close()
		return
	}
	p.listeners[listener] = struct{}{}
	p.serving.Go(func() {
		p.accept(listener, purpose)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, listener)
	})
}

func (p *Proxy) accept(listener net.Listener, purpose func() *entrance) {
	var complained time.Time
	for {
		socket, err := listener.Accept()
		if err == nil && p.awaitSeat() {
			p.welcome(socket, purpose())
			continue
		} else if err == nil {
			socket.Close()
			return
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Descriptors or memory have run out. The clients wait in the kernel.
		if time.Since(complained) > 10*time.Second {
			complained = time.Now()
			p.opts.Logger.Error("connections cannot be accepted for now", "error", err)
		}
		time.Sleep(acceptRetry)
	}
}

// awaitSeat reports false if a shutdown begins while there is none.
func (p *Proxy) awaitSeat() bool {
	if p.takeSeat() {
		return true
	}
	select {
	case p.seats <- struct{}{}:
		return true
	case <-p.drain:
		return false
	}
}

func (p *Proxy) takeSeat() bool {
	select {
	case p.seats <- struct{}{}:
		return true
	default:
		return false
	}
}

func (p *Proxy) welcome(socket net.Conn, e *entrance) {
	c := newClient(p, socket, e.edges)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clients[c] = struct{}{}
	p.serving.Go(func() {
		defer p.dismiss(c)
		defer p.survive()
		c.enter(socket, e)
	})
}

// seat counts a stream as a client, since it takes a connection to its app. It reports
// false if that would take from the last quarter of the seats, which is for connections.
func (p *Proxy) seat(c *client) bool {
	if len(p.seats) >= cap(p.seats)*3/4 || !p.takeSeat() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clients[c] = struct{}{}
	return true
}

func (p *Proxy) dismiss(c *client) {
	c.conn.Close()
	c.conn.DropTape()
	p.mu.Lock()
	delete(p.clients, c)
	p.mu.Unlock()
	<-p.seats
}

func (p *Proxy) allClients() []*client {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.clients))
}

// Shutdown stops accepting, and lets requests finish, held ones too, until ctx
// ends. Then it refuses those still held and cuts the rest off. It returns when
// every connection is closed, and reports whether all of them finished.
func (p *Proxy) Shutdown(ctx context.Context) (clean bool) {
	p.Withdraw()
	p.http2.Shutdown()
	p.mu.Lock()
	p.draining.Store(true)
	close(p.drain)
	for listener := range p.listeners {
		listener.Close()
	}
	p.mu.Unlock()

	for len(p.allClients()) > 0 && ctx.Err() == nil {
		for _, c := range p.allClients() {
			c.closeIfStillIdle()
		}
		p.awaitNoClients(drainTick)
	}
	clean = len(p.allClients()) == 0
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.awaitNoClients(drainTick) // for the refusals to be written
	for _, c := range p.allClients() {
		c.cutOff()
	}
	p.serving.Wait()
	for r := range p.routes.all {
		r.pools.close()
	}
	return clean
}

func (p *Proxy) awaitNoClients(limit time.Duration) {
	for deadline := time.Now().Add(limit); len(p.seats) > 0 && time.Now().Before(deadline); {
		time.Sleep(limit / 20)
	}
}
