// Package h2 translates between HTTP/2, which net/http speaks, and the HTTP/1.1 in
// which the proxy carries every request: for visitors' streams, and for apps that
// want HTTP/2. Bodies stream both ways at once, with their trailers.
package h2

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"rouse/proxy/internal/wire"
)

const (
	maxStreams = 250
	// A connection may cancel resetBurst streams before their answers, and earns one more
	// with each answer of an app and each resetInterval.
	resetBurst    = 4 * maxStreams
	resetInterval = 10 * time.Millisecond
)

// The causes for which a connection is closed.
var (
	ErrResetFlood = errors.New("too many streams were cancelled")
	ErrNoRequest  = errors.New("no request began in time")
)

// Handler serves a stream, and reports whether its answer is whole.
type Handler func(*Stream) (whole bool)

// Server serves connections that the caller has accepted, with or without TLS.
type Server struct {
	http    *http.Server
	arrived chan net.Conn
	closed  chan struct{}
	serving sync.WaitGroup
}

type sessionKey struct{}

// NewServer returns a Server, which needs Shutdown.
func NewServer(silence time.Duration, errorLog *log.Logger) *Server {
	s := &Server{arrived: make(chan net.Conn), closed: make(chan struct{})}
	s.http = &http.Server{
		Handler: http.HandlerFunc(serveStream), Protocols: unencrypted(), ErrorLog: errorLog, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: silence, IdleTimeout: silence, MaxHeaderBytes: wire.MaxHead,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 64 << 10, WriteByteTimeout: silence, SendPingTimeout: silence, PingTimeout: silence,
			// So it takes eight uploads that no app reads to hold up the connection's others.
			MaxReceiveBufferPerStream: 512 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, sessionKey{}, conn)
		},
	}
	s.serving.Go(func() { _ = s.http.Serve(handover{s}) }) // it ends only by Shutdown
	return s
}

func unencrypted() *http.Protocols {
	protocols := &http.Protocols{}
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

// Serve returns once the connection has closed and its streams are over. The first must
// begin within limit.
func (s *Server) Serve(conn net.Conn, limit time.Duration, handle Handler) error {
	session := &session{Conn: conn, handle: handle, ended: make(chan struct{}), credit: resetBurst, creditAt: time.Now()}
	session.overdue = time.AfterFunc(limit, func() { _ = session.end(ErrNoRequest) })
	defer session.overdue.Stop()
	select {
	case s.arrived <- session:
	case <-s.closed:
		return nil
	}
	<-session.ended
	session.streams.Wait()
	return session.err
}

// Shutdown tells every client to open no more streams. It does not wait for them.
func (s *Server) Shutdown() {
	close(s.closed)
	now, cancel := context.WithCancel(context.Background())
	cancel()
	s.serving.Wait()
	_ = s.http.Shutdown(now) // it reports that some are still open
}

// handover is the listener through which net/http gets the connections.
type handover struct{ *Server }

func (h handover) Accept() (net.Conn, error) {
	select {
	case conn := <-h.arrived:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (handover) Close() error   { return nil }
func (handover) Addr() net.Addr { return &net.TCPAddr{} }

// session is one connection.
type session struct {
	net.Conn
	handle  Handler
	ended   chan struct{}
	streams sync.WaitGroup
	overdue *time.Timer

	mu       sync.Mutex // guards the rest, and orders additions to streams against the end
	over     bool
	err      error
	credit   int
	creditAt time.Time
}

func (s *session) Close() error { return s.end(nil) }

func (s *session) end(cause error) error {
	s.mu.Lock()
	first := !s.over
	if s.over = true; first {
		s.err = cause
	}
	s.mu.Unlock()
	if !first {
		return nil
	}
	defer close(s.ended)
	return s.Conn.Close()
}

func (s *session) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overdue.Stop(); !s.over {
		s.streams.Add(1)
	}
	return !s.over
}

// settle reports whether the connection may go on.
func (s *session) settle(stream *Stream) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream.answered {
		if stream.Served {
			s.credit = min(s.credit+1, resetBurst)
		}
		return true
	}
	earned := time.Since(s.creditAt).Truncate(resetInterval)
	s.credit, s.creditAt = min(s.credit+int(earned/resetInterval), resetBurst)-1, s.creditAt.Add(earned)
	return s.credit > 0
}

func serveStream(w http.ResponseWriter, r *http.Request) {
	s := r.Context().Value(sessionKey{}).(*session)
	if !s.begin() {
		panic(http.ErrAbortHandler)
	}
	defer s.streams.Done()
	stream := &Stream{w: w, r: r, control: http.NewResponseController(w)}
	whole := r.Context().Err() == nil && s.handle(stream)
	if !s.settle(stream) {
		_ = s.end(ErrResetFlood)
	}
	if !whole {
		panic(http.ErrAbortHandler) // which resets the stream
	}
	stream.arm() // for what net/http has yet to send
}
