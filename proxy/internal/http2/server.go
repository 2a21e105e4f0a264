package http2

import (
	"errors"
	"net"
	"time"

	"golang.org/x/net/http2"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// Handler serves the requests of one Stream, one after another.
type Handler interface {
	// Serve answers through the Stream. With an error, it is to say what is wrong with the request.
	// Once it has written a whole response to a whole request, it must return without waiting.
	Serve(req *message.Request, err error)
	// Cancel is called from another goroutine when the client has given the request up. It may
	// come after Serve has returned, but no other request follows it.
	Cancel()
}

// ServerOptions configures a Server.
type ServerOptions struct {
	Options
	NewHandler func(*Stream) Handler
	MaxStreams int
	// HeadTimeout is for the first request, and IdleTimeout for each pause after that.
	// With no IdleTimeout there is neither.
	HeadTimeout, IdleTimeout time.Duration
	// Closing is asked at each response whether the client is to connect afresh.
	Closing func() bool
}

// Server is the side of a connection that takes requests. Each has a goroutine of its own.
type Server struct {
	conn
	// config is what only a server has. Its Options, with their defaults, are the connection's.
	config ServerOptions

	// The connection's lock guards these. running counts the handlers that have not returned,
	// which can be more than the open streams. parked has those that wait for another request.
	running, served int
	parked          []*Stream
	// workers has every Stream that has a goroutine.
	workers map[*Stream]struct{}
}

// NewServer returns a Server, on which the caller must call Serve. A second socket is a link's bulk lane.
func NewServer(opts ServerOptions, sockets ...*socket.Conn) *Server {
	srv := &Server{config: opts, workers: map[*Stream]struct{}{}}
	srv.init(opts.Options, sockets)
	srv.server = srv
	if !opts.BetweenNodes {
		srv.guard = newFloodGuard()
	}
	srv.mu.Lock()
	defer srv.unlock()
	srv.sendSettingsLocked(
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(opts.MaxStreams)},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderListSize},
		http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1},
	)
	return srv
}

// Serve returns once the connection has closed and its handlers have returned. The error is
// ErrResetFlood, ErrFrameFlood or ErrNoRequest if one of those was the cause.
func (srv *Server) Serve() error {
	srv.run()
	return srv.cause
}

// AbortAndCancel closes the connection at once, and cancels every handler, even one whose stream has ended.
func (srv *Server) AbortAndCancel() {
	srv.Abort()
	srv.mu.Lock()
	defer srv.unlock()
	srv.closeLocked(nil)
	for s := range srv.workers {
		srv.cancelled = append(srv.cancelled, s.handler)
	}
}

func (srv *Server) onRequestLocked(id uint32, block []byte, ended bool) error {
	// A client may replace a stream as soon as it has ended, and before its handler has returned.
	const handlersPerStream = 2
	if srv.draining || len(srv.streams) >= srv.config.MaxStreams || srv.running/handlersPerStream >= srv.config.MaxStreams {
		if err := srv.skipBlockLocked(block); err != nil {
			return err
		}
		srv.lastID = id
		srv.queueResetLocked(srv.lanes[0], id, http2.ErrCodeRefusedStream)
		return srv.guard.spendReset(nil)
	}
	s, parked := srv.nextStreamLocked()
	s.conn = &srv.conn
	s.openLocked(id)
	srv.lastServed = id
	srv.guard.earnFrames()
	s.headErr = srv.opts.Codec.DecodeRequest(block, &s.req, ended)
	s.headReceived = true
	s.receiveEnded = ended
	s.expected = declaredLength(&s.req.Message)
	if s.req.Upgrade || s.headErr != nil {
		s.expected = message.Unsized
	}
	srv.running++
	srv.served++
	if parked { // only now, so that after a panic the connection's close still finds its goroutine
		srv.parked = srv.parked[:len(srv.parked)-1]
		s.next <- struct{}{}
	} else {
		srv.work.Go(func() { srv.serveStream(s) })
	}
	if s.headErr != nil && !isStreamFault(s.headErr) {
		return s.headErr
	}
	return nil
}

func (srv *Server) nextStreamLocked() (s *Stream, parked bool) {
	if last := len(srv.parked) - 1; last >= 0 {
		return srv.parked[last], true
	}
	s = newStream()
	s.next = make(chan struct{}, 1)
	s.handler = srv.config.NewHandler(s)
	srv.workers[s] = struct{}{}
	return s, false
}

// serveStream is a Stream's goroutine.
func (srv *Server) serveStream(s *Stream) {
	defer srv.recoverPanic()
	defer s.timer.Stop()
	for more := true; more; _, more = <-s.next {
		if srv.begin(s) {
			s.handler.Serve(&s.req, s.headErr)
		}
		if !srv.end(s) {
			return
		}
	}
}

// begin readies a stream for its handler. It reports false if the request has been given up already.
func (srv *Server) begin(s *Stream) bool {
	srv.mu.Lock()
	defer srv.unlock()
	if !s.req.Upgrade && s.headErr == nil { // after an upgrade's head, all data is the tunnel's
		s.attachBodyLocked(&s.req.Message)
	}
	return s.err == nil && (s.headErr == nil || isStreamFault(s.headErr))
}

// end resets a stream that its handler has left open, and reports whether the Stream is parked for another request.
func (srv *Server) end(s *Stream) bool {
	srv.mu.Lock()
	defer srv.unlock()
	if s.flushesAtEnd && len(srv.streams) == 0 {
		s.lane.writeHereLocked()
	} else if s.flushesAtEnd {
		s.lane.flushLocked(s)
	}
	srv.running--
	_, malformed := errors.AsType[message.Malformed](s.headErr)
	switch {
	case malformed && s.err == nil:
		srv.queueResetLocked(s.lane, s.id, http2.ErrCodeProtocol)
		s.stopLocked(net.ErrClosed)
	case s.open && s.sendEnded:
		s.resetLocked(http2.ErrCodeNo, net.ErrClosed) // the rest of the request is not wanted
	case s.open:
		s.abortLocked()
	}
	if !s.recycleLocked() || srv.closing || srv.served < busyCount {
		srv.removeWorkerLocked(s)
		return false
	}
	srv.parked = append(srv.parked, s)
	srv.parkedLocked()
	return true
}

// removeWorkerLocked forgets a Stream whose goroutine ends.
func (srv *Server) removeWorkerLocked(s *Stream) {
	delete(srv.workers, s)
	if len(srv.workers) == 0 {
		srv.opts.Codec.Trim()
	}
}

func (srv *Server) unparkLocked() {
	for _, s := range srv.parked {
		close(s.next)
		srv.removeWorkerLocked(s)
	}
	srv.parked = nil
	srv.served = 0
}

// WriteInterim implements message.ResponseWriter.
func (s *Stream) WriteInterim(resp *message.Response) error {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	if err := s.writeResponseHeadLocked(resp, false); err != nil {
		return err
	}
	s.lane.flushLocked(s)
	return nil
}

// WriteResponse implements message.ResponseWriter.
func (s *Stream) WriteResponse(resp *message.Response) error {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if c.server.config.Closing() {
		c.drainLocked()
	}
	if !resp.Local {
		c.guard.earnReset()
	}
	s.responded = true
	s.flushesAtEnd = s.receiveEnded && s.req.Body == nil && resp.Body == nil
	headOnly := isHeadOnly(&resp.Message)
	if err := s.writeResponseHeadLocked(resp, headOnly); err != nil || headOnly || resp.Body != nil {
		return err
	}
	return s.endLocked(resp.Inline, resp.Trailers)
}

// Upgrade implements message.ResponseWriter.
func (s *Stream) Upgrade(resp *message.Response) (message.Tunnel, error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.responded = true
	s.tunnel = true
	return s, s.writeResponseHeadLocked(resp, false)
}

func (s *Stream) writeResponseHeadLocked(resp *message.Response, endStream bool) error {
	if err := s.awaitRoomLocked(0); err != nil {
		return err
	}
	start := s.beginBlockLocked()
	*s.lane.queue = s.conn.opts.Codec.AppendResponse(*s.lane.queue, resp)
	s.endBlockLocked(start, endStream)
	return nil
}
