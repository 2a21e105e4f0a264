package h2

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"rouse/proxy/internal/wire"
)

const (
	settingsTimeout = 5 * time.Second
	frameHeadSize   = 9
)

// ErrNotHTTP2 is an app that took a connection, and did not begin HTTP/2 on it.
var ErrNotHTTP2 = errors.New("it does not answer in HTTP/2")

// connect returns a session with one stream reserved. It first waits for the app's
// settings: reservations beyond its limit on streams would wait for each other for ever.
func (b *Backend) connect() (*http.ClientConn, error) {
	socket, err := b.dial()
	if err != nil {
		return nil, err
	}
	settled := make(chan struct{})
	watched := &greeted{Conn: socket, settle: sync.OnceFunc(func() { close(settled) })}
	transport := &http.Transport{
		Protocols: unencrypted(), DisableCompression: true, MaxResponseHeaderBytes: wire.MaxHead,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return watched, nil },
	}
	session, err := transport.NewClientConn(context.Background(), "http", b.addr)
	if err != nil {
		socket.Close()
		return nil, err
	}
	select {
	case <-settled:
		if session.Reserve() == nil {
			return session, nil
		}
	case <-time.After(settingsTimeout):
	}
	_ = session.Close()
	return nil, ErrNotHTTP2
}

// greeted calls settle when its reader has dealt with the first frame, or has given up.
type greeted struct {
	net.Conn
	settle func()
	head   []byte
	read   int
}

func (g *greeted) Read(p []byte) (int, error) {
	if h := g.head; len(h) == frameHeadSize && g.read >= frameHeadSize+(int(h[0])<<16|int(h[1])<<8|int(h[2])) {
		g.settle()
		return g.Conn.Read(p)
	}
	n, err := g.Conn.Read(p)
	g.head, g.read = append(g.head, p[:min(n, frameHeadSize-len(g.head))]...), g.read+n
	return n, err
}

func (g *greeted) Close() error {
	defer g.settle()
	return g.Conn.Close()
}
