package h2

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Backend is an app that wants HTTP/2 without TLS. It is safe for concurrent use.
type Backend struct {
	addr string
	dial func() (net.Conn, error)

	dialing  sync.Mutex // guards the last failure, and has a burst share one dial
	failedAt time.Time
	failure  error

	mu       sync.Mutex // guards the rest
	sessions []*http.ClientConn
	closed   bool
}

// NewBackend returns a Backend, which needs Close.
func NewBackend(addr string, dial func() (net.Conn, error)) *Backend {
	return &Backend{addr: addr, dial: dial}
}

// Open returns a connection that takes one request in HTTP/1.1, with its whole head in
// the first write. Its Close cancels the request. reused is set unless the connection
// to the app is new.
func (b *Backend) Open() (conn net.Conn, reused bool, err error) {
	session, reused, err := b.reserve()
	if err != nil {
		return nil, false, err
	}
	return newExchange(b, session), reused, nil
}

func (b *Backend) reserve() (session *http.ClientConn, reused bool, err error) {
	if session = b.reserveOpen(); session != nil {
		return session, true, nil
	}
	asked := time.Now()
	b.dialing.Lock()
	defer b.dialing.Unlock()
	if session = b.reserveOpen(); session != nil {
		return session, true, nil
	} else if b.failedAt.After(asked) {
		return nil, false, b.failure
	}
	if session, err = b.connect(); err != nil {
		b.failedAt, b.failure = time.Now(), err
		return nil, false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sessions = append(b.sessions, session)
	return session, false, nil
}

func (b *Backend) reserveOpen() *http.ClientConn {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sessions = slices.DeleteFunc(b.sessions, func(s *http.ClientConn) bool { return s.Err() != nil })
	for _, session := range b.sessions {
		if session.Reserve() == nil {
			return session
		}
	}
	return nil
}

// Close closes the connections to the app once the last request on each is over.
func (b *Backend) Close() {
	b.mu.Lock()
	b.closed = true
	sessions := b.sessions
	b.sessions = nil
	b.mu.Unlock()
	for _, session := range sessions {
		closeWhenIdle(session)
	}
}

// released follows each request, which may have opened a connection after Close.
func (b *Backend) released(session *http.ClientConn) {
	b.mu.Lock()
	closed := b.closed
	b.mu.Unlock()
	if closed {
		closeWhenIdle(session)
	}
}

func closeWhenIdle(session *http.ClientConn) {
	closeIfIdle := func(session *http.ClientConn) {
		if session.InFlight() == 0 && session.Err() == nil {
			_ = session.Close()
		}
	}
	session.SetStateHook(closeIfIdle)
	closeIfIdle(session)
}
