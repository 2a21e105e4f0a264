package h2

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"rouse/proxy/internal/wire"
)

// Backend is an app that wants HTTP/2 without TLS. It is safe for concurrent use.
type Backend struct {
	addr      string
	transport *http.Transport

	mu       sync.Mutex // guards the rest, and is held through a dial, so that a burst shares one
	sessions []*http.ClientConn
	closed   bool
}

// NewBackend returns a Backend, which needs Close.
func NewBackend(addr string, dial func() (net.Conn, error)) *Backend {
	return &Backend{addr: addr, transport: &http.Transport{
		Protocols: unencrypted(), DisableCompression: true, MaxResponseHeaderBytes: wire.MaxHead,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return dial() },
	}}
}

// Open returns a connection that takes one request in HTTP/1.1, and whose Close cancels
// it. reused is set unless the connection to the app is new.
func (b *Backend) Open() (conn net.Conn, reused bool, err error) {
	session, reused, err := b.reserve()
	if err != nil {
		return nil, false, err
	}
	ours, theirs := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer theirs.Close()
		b.exchange(ctx, session, theirs)
		b.closeIfRetired(session)
	}()
	return &exchange{ours, cancel, done}, reused, nil
}

type exchange struct {
	net.Conn
	cancel func()
	done   <-chan struct{}
}

func (e *exchange) Close() error {
	e.cancel()
	err := e.Conn.Close()
	<-e.done
	return err
}

func (b *Backend) reserve() (session *http.ClientConn, reused bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sessions = slices.DeleteFunc(b.sessions, func(s *http.ClientConn) bool { return s.Err() != nil })
	for _, session := range b.sessions {
		if session.Reserve() == nil {
			return session, true, nil
		}
	}
	if session, err = b.transport.NewClientConn(context.Background(), "http", b.addr); err != nil {
		return nil, false, err
	}
	if err := session.Reserve(); err != nil {
		_ = session.Close()
		return nil, false, err
	}
	b.sessions = append(b.sessions, session)
	return session, false, nil
}

// Close closes each connection to the app, as soon as it has no request.
func (b *Backend) Close() {
	b.mu.Lock()
	b.closed = true
	sessions := slices.Clone(b.sessions)
	b.mu.Unlock()
	for _, session := range sessions {
		b.closeIfRetired(session)
	}
}

func (b *Backend) closeIfRetired(session *http.ClientConn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed && session.InFlight() == 0 {
		_ = session.Close()
	}
}

// exchange leaves without a word if the app gives no answer, as an app would on HTTP/1.1.
func (b *Backend) exchange(ctx context.Context, session *http.ClientConn, conn net.Conn) {
	req, err := readRequest(ctx, conn, b.addr)
	if err != nil {
		session.Release()
		return
	}
	if strings.EqualFold(req.Header.Get("Expect"), "100-continue") {
		req.Header.Del("Expect")
		_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
	}
	resp, err := session.RoundTrip(req)
	if err != nil {
		return
	}
	// The pipe goes first: the body's Close waits until nothing reads the request's.
	defer resp.Body.Close()
	defer conn.Close()
	head, chunked := responseHead(req, resp)
	if _, err := conn.Write(head); err == nil {
		_ = writeBody(conn, resp.Body, chunked, func() http.Header { return resp.Trailer }) // the body then lacks its end
	}
}

func readRequest(ctx context.Context, conn net.Conn, addr string) (*http.Request, error) {
	req, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return nil, err
	}
	req = req.WithContext(ctx)
	// Opaque keeps the target's bytes, but cannot begin with two slashes.
	if path, query, asks := strings.Cut(req.RequestURI, "?"); !strings.HasPrefix(path, "//") {
		req.URL = &url.URL{Opaque: path, RawQuery: query, ForceQuery: asks}
	}
	req.URL.Scheme, req.URL.Host, req.RequestURI, req.TransferEncoding = "http", addr, "", nil
	if _, has := req.Header["User-Agent"]; !has {
		req.Header["User-Agent"] = nil // or net/http would add its own
	}
	if req.Body != http.NoBody {
		req.Body = io.NopCloser(req.Body) // its own Close would read on
	}
	return req, nil
}

// responseHead says that the connection closes, so that nobody waits for the rest of
// a request whose stream the app has ended.
func responseHead(req *http.Request, resp *http.Response) (head []byte, chunked bool) {
	bodiless := req.Method == http.MethodHead || resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified
	// gRPC does not announce its trailers, and without a body it has them in the head.
	mayTrail := len(resp.Trailer) > 0 || strings.HasPrefix(resp.Header.Get("Content-Type"), "application/grpc") && resp.Header.Get("Grpc-Status") == ""
	chunked = !bodiless && (resp.ContentLength < 0 || mayTrail)
	head = fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nConnection: close\r\n", resp.StatusCode, http.StatusText(resp.StatusCode))
	head = appendFields(head, resp.Header, "Connection", "Content-Length", "Transfer-Encoding")
	if chunked {
		head = append(appendTrailerNames(head, resp.Trailer), "Transfer-Encoding: chunked\r\n"...)
	} else if _, sized := resp.Header["Content-Length"]; resp.ContentLength >= 0 && (sized || !bodiless) {
		head = fmt.Appendf(head, "Content-Length: %d\r\n", resp.ContentLength)
	}
	return append(head, "\r\n"...), chunked
}
