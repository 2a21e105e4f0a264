package http2

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"rouse/internal/base/tasks"
	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// handler serves each request of a stream with a function.
type handler struct {
	stream *Stream
	serve  func(*Stream, *message.Request)
}

func (h handler) Serve(req *message.Request, err error) {
	if err == nil {
		h.serve(h.stream, req)
	}
}

func (handler) Cancel() {}

func serverOptions(serve func(*Stream, *message.Request)) ServerOptions {
	return ServerOptions{MaxStreams: 100, Closing: func() bool { return false }, NewHandler: func(s *Stream) Handler { return handler{s, serve} }}
}

// echo answers with the request's body and trailers.
func echo(s *Stream, req *message.Request) {
	resp := &message.Response{Status: 200, Message: message.Message{Length: req.Length, Body: req.Body, Inline: req.Inline, Trailers: req.Trailers}}
	if s.WriteResponse(resp) == nil && req.Body != nil {
		_ = message.Copy(s, req.Body, func(message.Field) bool { return true })
	}
}

// tappedConn calls before with each write.
type tappedConn struct {
	net.Conn
	before func(p []byte)
}

func (c tappedConn) Write(p []byte) (int, error) {
	c.before(p)
	return c.Conn.Write(p)
}

// CloseWrite lets the client read an end. A pipe has no half-close, so the server reads one too.
func (c tappedConn) CloseWrite() error { return c.Close() }

// connect joins a Client to a Server in memory. tap is called with the lane of each of the server's writes.
func connect(t *testing.T, opts ServerOptions, lanes int, tap func(lane int, p []byte)) *Client {
	var ours, theirs []*socket.Conn
	for lane := range lanes {
		a, b := net.Pipe()
		ours = append(ours, socket.NewConn(a))
		theirs = append(theirs, socket.NewConn(tappedConn{b, func(p []byte) { tap(lane, p) }}))
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = NewServer(opts, theirs...).Serve() })
	owner, _ := tasks.NewGroup()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	client, err := Connect(ctx, owner, opts.Options, ours...)
	Check(t, err)
	t.Cleanup(func() {
		client.Abort()
		owner.Close()
		serving.Wait()
	})
	return client
}

func noTap(int, []byte) {}

// ask sends a GET, and returns its stream.
func ask(t *testing.T, c *Client, target string) *Stream {
	s := c.Open(true, nil)
	timer := &socket.IdleTimer{}
	t.Cleanup(func() { s.Release(false) })
	timer.Start(time.Hour)
	s.SetWatch(socket.Watch{Timer: timer})
	s.WriteRequest(&message.Request{Method: []byte("GET"), Target: []byte(target), Host: []byte("app")})
	return s
}

// collector is a message.BodyWriter that keeps what it gets.
type collector struct{ data []byte }

func (c *collector) Write(piece []byte) error {
	c.data = append(c.data, piece...)
	return nil
}

func (*collector) Flush() error              { return nil }
func (*collector) End([]message.Field) error { return nil }

// answer returns the body of a stream's response.
func answer(s *Stream) (string, error) {
	resp, err := s.ReadResponse()
	for err == nil && resp.Interim() {
		resp, err = s.ReadResponse()
	}
	if err != nil {
		return "", err
	}
	got := &collector{resp.Inline}
	if resp.Body != nil {
		err = message.Copy(got, resp.Body, func(message.Field) bool { return true })
	}
	return string(got.data), err
}

// repeatTarget answers /X with so many times X.
func repeatTarget(times int) func(*Stream, *message.Request) {
	return func(s *Stream, req *message.Request) {
		const pieceSize = 50_000
		piece := make([]byte, min(times, pieceSize))
		for i := range piece {
			piece[i] = req.Target[1]
		}
		err := s.WriteResponse(&message.Response{Status: 200, Message: message.Message{Length: message.Unsized, Body: s}})
		for left := times; left > 0 && err == nil; left -= len(piece) {
			err = s.Write(piece[:min(left, len(piece))])
		}
		_ = s.End(nil)
	}
}
