package http2

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http2"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// maxInterims is how many interim responses may wait to be read. Any more are dropped.
const maxInterims = 32

// ErrNoSettings means that a peer accepted a connection, and did not begin HTTP/2 on it.
var ErrNoSettings = errors.New("it does not answer in HTTP/2")

var clientStreams = sync.Pool{New: func() any { return newStream() }}

// Client is the side of a connection that sends requests. It is safe for concurrent use.
type Client struct {
	conn
	// load counts the streams from Open to Release. Only the lock's holder changes it.
	load atomic.Int64
}

// Connect begins HTTP/2, and waits until ctx ends for the peer's settings, which say how many streams it
// takes. A second socket is a link's bulk lane. The connection runs in owner, and closes with it.
func Connect(ctx context.Context, owner *tasks.Group, opts Options, sockets ...*socket.Conn) (*Client, error) {
	c := &Client{}
	done := make(chan struct{})
	c.init(opts, sockets)
	c.firstSettings = make(chan struct{})
	if !owner.Enter() {
		c.Abort()
		return nil, context.Canceled
	}
	c.sendPreface()
	go func() {
		defer owner.Leave()
		defer close(done)
		defer context.AfterFunc(owner.Context(), c.close)()
		c.run()
	}()
	select {
	case <-c.firstSettings:
		return c, nil
	case <-done:
		return nil, ErrNoSettings
	case <-ctx.Done():
		c.Abort()
		return nil, errors.Join(ErrNoSettings, ctx.Err())
	}
}

func (c *Client) sendPreface() {
	c.mu.Lock()
	defer c.unlock()
	main := c.lanes[0]
	_, _ = io.WriteString(main, http2.ClientPreface)
	main.taken -= int64(len(http2.ClientPreface)) // barriers count frames alone
	c.sendSettingsLocked(http2.Setting{
		ID:  http2.SettingEnablePush,
		Val: 0,
	}, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderListSize})
}

func (c *Client) close() {
	c.mu.Lock()
	defer c.unlock()
	c.deliverBy = socket.Now()
	c.closeLocked(nil)
}

// Load returns how many streams are in use.
func (c *Client) Load() int { return int(c.load.Load()) }

// Usable reports whether the connection takes new streams, now or once others have ended.
func (c *Client) Usable() bool {
	c.mu.Lock()
	defer c.unlock()
	return !c.draining && !c.refusing
}

// Closed reports whether the connection has failed its streams for good.
func (c *Client) Closed() bool {
	c.mu.Lock()
	defer c.unlock()
	return c.closing
}

// Open returns a stream, which needs Release, or nil if the connection takes none now. The stream
// answers Reused with reused, and its window grows out of the memory budget.
func (c *Client) Open(reused bool, memory *message.MemoryBudget) *Stream {
	c.mu.Lock()
	defer c.unlock()
	if c.draining || c.refusing || c.Load() >= c.peerStreams {
		return nil
	}
	s := clientStreams.Get().(*Stream)
	s.conn = &c.conn
	s.client = c
	s.lane = c.lanes[0]
	s.reused = reused
	s.window.memory = memory
	c.unsent++
	c.load.Add(1)
	if int64(c.lastID)+2*int64(c.unsent+1) > maxStreamID {
		c.drainLocked()
	}
	return s
}

// FailStreams fails streams as if the peer had left: all, or only those whose requests may be sent again.
func (c *Client) FailStreams(all bool) {
	c.mu.Lock()
	defer c.unlock()
	for _, s := range c.streams {
		if all || s.repeatable && !s.headReceived {
			s.resetLocked(http2.ErrCodeCancel, io.ErrUnexpectedEOF)
		}
	}
	if all {
		c.closeLocked(nil)
	}
}

// Reused implements message.Upstream.
func (s *Stream) Reused() bool { return s.reused }

// WriteRequest implements message.Upstream. After an upgrade's head, the stream stays open for the tunnel.
func (s *Stream) WriteRequest(req *message.Request) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if err := s.writeRequestLocked(req); err != nil && !s.headReceived {
		s.resetLocked(http2.ErrCodeCancel, err)
	}
}

func (s *Stream) writeRequestLocked(req *message.Request) error {
	c := s.conn
	err := s.awaitRoomLocked(0)
	if c.refusing && s.err == nil {
		return message.ErrUnprocessed
	}
	if err != nil {
		return err
	}
	if !c.fitsPeerLocked(req.Fields, req.Method, req.Target) {
		return message.ErrHeadRefused
	}
	c.unsent--
	s.openLocked((c.lastID + 1) | 1)
	s.forHead = req.IsHead()
	s.repeatable = req.Repeatable() && len(req.Inline) == 0
	headOnly := isHeadOnly(&req.Message) && !req.Upgrade
	start := s.beginBlockLocked()
	*s.lane.queue = c.opts.Codec.AppendRequest(*s.lane.queue, req)
	s.endBlockLocked(start, headOnly)
	switch {
	case req.Upgrade:
		err = s.writeDataLocked(req.Inline, false)
		s.lane.flushLocked(s)
	case req.Body == nil && !headOnly:
		err = s.endLocked(req.Inline, req.Trailers)
	}
	return err
}

func (s *Stream) onResponseLocked(block []byte, ended bool) error {
	err := s.conn.opts.Codec.DecodeResponse(block, &s.resp, ended)
	if isStreamFault(err) {
		s.resetLocked(http2.ErrCodeProtocol, err)
		return nil
	}
	if err != nil {
		return err
	}
	tasks.Signal(s.readable)
	if s.resp.Interim() {
		interim := s.resp
		s.resp = message.Response{}
		if ended {
			return s.rejectLocked(http2.ErrCodeProtocol, "it ends after an interim response")
		}
		if len(s.interims) < maxInterims {
			s.interims = append(s.interims, &interim)
		}
		return nil
	}
	s.expected = declaredLength(&s.resp.Message)
	if s.forHead || s.resp.Bodiless() {
		s.resp.Length = 0
		s.expected = message.Unsized
	}
	if ended && s.expected > 0 {
		return s.onEndLocked() // which rejects the response before anything has read it
	}
	s.headReceived = true
	s.tunnel = s.resp.Status == http.StatusSwitchingProtocols
	if ended {
		return s.onEndLocked()
	}
	return nil
}

// ReadResponse implements message.Upstream.
func (s *Stream) ReadResponse() (*message.Response, error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	for len(s.interims) == 0 && !s.headReceived {
		if errors.Is(s.err, io.ErrUnexpectedEOF) {
			return nil, message.ErrNoAnswer
		}
		if s.err != nil {
			return nil, s.err
		}
		if err := s.waitLocked(s.readable); err != nil {
			return nil, err
		}
	}
	s.watch.Touch()
	if len(s.interims) > 0 {
		interim := s.interims[0]
		s.interims = s.interims[1:]
		return interim, nil
	}
	if !s.forHead && !s.resp.Bodiless() {
		s.attachBodyLocked(&s.resp.Message)
	}
	return &s.resp, nil
}

// Tunnel implements message.Upstream.
func (s *Stream) Tunnel() message.Tunnel { return s }

// Release implements message.Upstream.
func (s *Stream) Release(clean bool) {
	c := s.client
	c.mu.Lock()
	if s.open || !clean {
		s.abortLocked()
	}
	if s.id == 0 {
		c.unsent--
		c.closeIfDrainedLocked()
	}
	c.load.Add(-1)
	reusable := s.recycleLocked()
	c.unlock()
	if reusable {
		clientStreams.Put(s)
	}
}
