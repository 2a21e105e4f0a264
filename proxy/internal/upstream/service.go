package upstream

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/http1"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
	"rouse/wakeup"
)

// shortestKeepAlive is below the keep-alive timeout of any app.
const shortestKeepAlive = 50 * time.Millisecond

// Services has the connections to the services of this host's machines. It is safe for concurrent use.
type Services struct {
	owner     *tasks.Group
	onPanic   func(value string)
	spares    atomic.Int64
	byBackend sync.Map // *wakeup.Backend to *Service
}

// NewServices returns Services whose pools together keep at most spares connections idle for long.
// Their HTTP/2 connections run in owner, and report panics to onPanic.
func NewServices(owner *tasks.Group, spares int, onPanic func(value string)) *Services {
	s := &Services{owner: owner, onPanic: onPanic}
	s.spares.Store(int64(spares))
	return s
}

// Of returns a backend's Service. When the machine sleeps or fails a check, its connections are closed.
func (s *Services) Of(at *wakeup.Endpoint, to *wakeup.Backend) *Service {
	if known, ok := s.byBackend.Load(to); ok {
		return known.(*Service)
	}
	fresh := &Service{addr: to.Addr, vm: at.VM}
	fresh.idle = NewPool(PoolOptions{SafeIdle: shortestKeepAlive, MaxAge: socket.NoLimit, Spares: &s.spares})
	if to.H2 {
		fresh.h2 = &http2Pool{services: s, dial: fresh.dial}
	}
	if known, raced := s.byBackend.LoadOrStore(to, fresh); raced {
		return known.(*Service)
	}
	at.OnClose(func() {
		s.byBackend.Delete(to)
		fresh.close()
	})
	return fresh
}

// Close closes the connections that are idle.
func (s *Services) Close() {
	for _, known := range s.byBackend.Range {
		known.(*Service).close()
	}
}

// Service holds the connections to one service of one machine.
type Service struct {
	addr string
	vm   bool
	idle *Pool
	h2   *http2Pool // set if the service wants HTTP/2
}

// Constraints is what a request needs of an upstream.
type Constraints struct {
	// Raw is set for a connection that is not HTTP.
	Raw bool
	// Fresh is set after an upstream has dropped the request. That rules out idle HTTP/1.1 connections,
	// and links from before the request Arrived. A stream to an app no longer counts as reused.
	Fresh   bool
	Arrived socket.Instant
	// Memory is what a stream's window grows out of.
	Memory *message.MemoryBudget
}

// Open returns an upstream for one request. An upgrade goes as HTTP/1.1 to every app.
func (s *Service) Open(req *message.Request, constraints Constraints) (message.Upstream, error) {
	if s.h2 != nil && !constraints.Raw && !req.Upgrade {
		return s.h2.open(constraints)
	}
	if !constraints.Fresh && !constraints.Raw {
		if conn := s.idle.Get(req.Repeatable()); conn != nil {
			return conn, nil
		}
	}
	conn, err := s.dial()
	if err != nil {
		return nil, err
	}
	if constraints.Raw {
		return rawConn{http1.NewClient(socket.NewConn(conn))}, nil
	}
	return s.idle.NewConn(conn), nil
}

func (s *Service) dial() (net.Conn, error) { return dial(s.addr, s.vm) }

func (s *Service) close() {
	s.idle.Close()
	if s.h2 != nil {
		s.h2.close()
	}
}

// rawConn is a connection to an app that does not speak HTTP. It accepts the upgrade that a raw
// connection poses as, whose body is the client's first bytes.
type rawConn struct{ *http1.Client }

func (c rawConn) WriteRequest(req *message.Request) { c.Conn().Queue(req.Inline) }
func (rawConn) Reused() bool                        { return false }
func (c rawConn) Release(bool)                      { c.Close() }

func (rawConn) ReadResponse() (*message.Response, error) {
	resp := &message.Response{}
	resp.SetStatus(http.StatusSwitchingProtocols)
	resp.Add("Upgrade", "tcp")
	return resp, nil
}
