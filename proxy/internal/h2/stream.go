package h2

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"rouse/proxy/internal/wire"
)

// Stream is one request of a visitor, and the way to answer it.
type Stream struct {
	// Served is for the handler to set if the answer is an app's.
	Served bool

	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController
	// limit is how long the client may leave a write waiting, and armedAt when that began.
	limit    time.Duration
	armedAt  time.Time
	answered bool
}

// Context ends when the client cancels the stream, or leaves.
func (s *Stream) Context() context.Context { return s.r.Context() }

// chunked is set unless a length says all there is to say of the body.
func (s *Stream) chunked() bool {
	return s.r.ContentLength < 0 || s.r.ContentLength > 0 && len(s.r.Trailer) > 0
}

// Head returns the request's head as HTTP/1.1, with framing of its own.
func (s *Stream) Head() ([]byte, error) {
	r := s.r
	// net/http has checked the fields, and lets more through in these.
	if strings.ContainsFunc(r.Method+r.RequestURI+r.Host, func(c rune) bool { return c <= ' ' || c == 0x7f }) {
		return nil, wire.Malformed("its method, path or authority holds a space or a control character")
	}
	head := append(make([]byte, 0, 512), r.Method+" "+r.RequestURI+" HTTP/1.1\r\nHost: "+r.Host+"\r\n"...)
	_, sized := r.Header["Content-Length"]
	head = appendFields(head, r.Header, "Host", "Content-Length")
	if s.chunked() {
		head = append(appendTrailerNames(head, r.Trailer), "Transfer-Encoding: chunked\r\n"...)
	} else if sized || r.ContentLength > 0 || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
		head = append(strconv.AppendInt(append(head, "Content-Length: "...), r.ContentLength, 10), "\r\n"...)
	}
	return append(head, "\r\n"...), nil
}

// Body returns a connection on which the request's body arrives as Head has framed it.
// It ends only if the body is cut short. stop must be called before the handler returns.
func (s *Stream) Body() (body net.Conn, stop func()) {
	body, source := net.Pipe()
	if s.r.ContentLength == 0 {
		return body, func() {}
	}
	chunked := s.chunked()
	var pumping sync.WaitGroup
	begin := sync.OnceFunc(func() {
		pumping.Go(func() {
			if writeBody(source, s.r.Body, chunked, func() http.Header { return s.r.Trailer }) != nil {
				source.Close()
			}
		})
	})
	return &lazyConn{body, begin}, func() {
		source.Close()
		s.r.Body.Close()
		pumping.Wait()
	}
}

// lazyConn asks for the body when it is first wanted, so that a client which expects a
// 100 is not told to send one that will be refused.
type lazyConn struct {
	net.Conn
	begin func()
}

func (c *lazyConn) Read(p []byte) (int, error) {
	c.begin()
	return c.Conn.Read(p)
}

// AddField adds to the next head, or with http.TrailerPrefix to the trailers.
func (s *Stream) AddField(name, value string) { s.w.Header().Add(name, value) }

// GoAway tells the client, with the final head, to use another connection from now on.
func (s *Stream) GoAway() { s.w.Header().Set("Connection", "close") }

// SendHead sends an interim head, or queues the final one. From then on, a write fails
// if the client leaves it waiting for limit.
func (s *Stream) SendHead(status int, limit time.Duration) {
	header := s.w.Header()
	for _, added := range []string{"Content-Type", "Date"} {
		if _, has := header[added]; !has {
			header[added] = nil // or net/http would make one up
		}
	}
	s.w.WriteHeader(status)
	if s.limit = limit; status < http.StatusOK {
		clear(header)
	} else {
		s.answered = true
	}
}

// Write queues a piece of the body.
func (s *Stream) Write(p []byte) (int, error) {
	s.arm()
	return s.w.Write(p)
}

// Flush sends what is queued. The stream may then be silent for any time.
func (s *Stream) Flush() error {
	s.arm()
	err := s.control.Flush()
	s.armedAt = time.Time{}
	_ = s.control.SetWriteDeadline(time.Time{})
	return err
}

// arm moves the deadline only now and then, since that takes a message to the connection.
func (s *Stream) arm() {
	if now := time.Now(); now.Sub(s.armedAt) > s.limit/8 {
		s.armedAt = now
		_ = s.control.SetWriteDeadline(now.Add(s.limit + s.limit/8))
	}
}
