package upstream

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/proxy/internal/http2"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

const (
	settingsTimeout = 5 * time.Second
	// responseWindow is a stream's first window. The app is on this host, so a small one costs no time.
	responseWindow = 64 << 10
)

// http2Pool has the connections to an app that wants HTTP/2 without TLS. It opens another
// only when each has as many streams as the app allows.
type http2Pool struct {
	services *Services
	dial     func() (net.Conn, error)
	// conns is replaced, and never modified.
	conns  atomic.Pointer[[]*http2.Client]
	closed atomic.Bool

	dialing  sync.Mutex // guards the last failure and changes to conns, and has a burst share one dial
	failedAt time.Time
	failure  error
}

func (p *http2Pool) all() []*http2.Client {
	if conns := p.conns.Load(); conns != nil {
		return *conns
	}
	return nil
}

func (p *http2Pool) openExisting(constraints Constraints) *http2.Stream {
	for _, conn := range p.all() {
		if stream := conn.Open(!constraints.Fresh, constraints.Memory); stream != nil {
			return stream
		}
	}
	return nil
}

func (p *http2Pool) open(constraints Constraints) (message.Upstream, error) {
	if stream := p.openExisting(constraints); stream != nil {
		return stream, nil
	}
	asked := time.Now()
	p.dialing.Lock()
	defer p.dialing.Unlock()
	if stream := p.openExisting(constraints); stream != nil {
		return stream, nil
	}
	if p.failedAt.After(asked) {
		return nil, p.failure
	}
	stream, err := p.connectLocked(constraints)
	if err != nil {
		p.failedAt = time.Now()
		p.failure = err
		return nil, err
	}
	return stream, nil
}

func (p *http2Pool) connectLocked(constraints Constraints) (*http2.Stream, error) {
	plain, err := p.dial()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), settingsTimeout)
	defer cancel()
	conn, err := http2.Connect(ctx, p.services.owner, http2.Options{
		Window:  responseWindow,
		OnPanic: p.services.onPanic,
	}, socket.NewConn(plain))
	if err != nil {
		return nil, err
	}
	stream := conn.Open(false, constraints.Memory)
	conns := append(slices.DeleteFunc(slices.Clone(p.all()), func(old *http2.Client) bool { return !old.Usable() }), conn)
	p.conns.Store(&conns)
	if stream == nil || p.closed.Load() {
		conn.Drain()
	}
	if stream == nil {
		return nil, http2.ErrNoSettings
	}
	return stream, nil
}

// close closes each connection once its last request is over.
func (p *http2Pool) close() {
	p.closed.Store(true)
	for _, conn := range p.all() {
		conn.Drain()
	}
}
