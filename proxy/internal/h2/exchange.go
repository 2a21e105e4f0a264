package h2

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http2"
)

// maxTries is for a stream that the app says it has not looked at.
const maxTries = 6

// exchange is the proxy's end of one request to a Backend.
type exchange struct {
	net.Conn
	// first takes the first write, which so never waits for an app that is answering.
	first  chan []byte
	wrote  bool
	cancel func()
	done   chan struct{}
}

func newExchange(b *Backend, session *http.ClientConn) *exchange {
	ours, theirs := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	e := &exchange{Conn: ours, first: make(chan []byte, 1), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(e.done)
		defer theirs.Close()
		select {
		case first := <-e.first:
			session = b.carry(ctx, session, first, theirs)
		case <-ctx.Done():
			session.Release()
		}
		b.released(session)
	}()
	return e
}

func (e *exchange) Write(p []byte) (int, error) {
	if e.wrote {
		return e.Conn.Write(p)
	}
	e.wrote = true
	e.first <- slices.Clone(p)
	return len(p), nil
}

// SetReadDeadline leaves it to Read to say which end has closed. A pipe would fail here
// for either, and an app that gave up would look like a client that left.
func (e *exchange) SetReadDeadline(t time.Time) error {
	_ = e.Conn.SetReadDeadline(t)
	return nil
}

func (e *exchange) Close() error {
	e.cancel()
	err := e.Conn.Close()
	<-e.done
	return err
}

// carry leaves without a word if the app gives no answer, as an app would on HTTP/1.1. It
// returns the session that it used last.
func (b *Backend) carry(ctx context.Context, session *http.ClientConn, first []byte, conn net.Conn) *http.ClientConn {
	req, err := readRequest(first, conn, b.addr)
	if err != nil {
		session.Release()
		return session
	}
	body := keep(req)
	defer body.wait()
	defer conn.Close()
	if strings.EqualFold(req.Header.Get("Expect"), "100-continue") {
		req.Header.Del("Expect")
		_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
	}
	resp, err := session.RoundTrip(body.nextTry(ctx, req))
	for tries := 1; unseen(err) && tries < maxTries && body.rewinds(); tries++ {
		next, _, dialErr := b.reserve()
		if dialErr != nil {
			break
		}
		session = next
		resp, err = session.RoundTrip(body.nextTry(ctx, req))
	}
	if err != nil {
		return session
	}
	defer resp.Body.Close()
	body.settle()
	head, chunked := responseHead(req, resp)
	if _, err := conn.Write(head); err == nil {
		_ = writeBody(conn, resp.Body, chunked, func() http.Header { return resp.Trailer }) // the body then lacks its end
	}
	return session
}

// unseen reports whether HTTP/2 promises that the app has not acted on a stream. net/http
// exports none of its errors for that.
func unseen(err error) bool {
	if reset, ok := errors.AsType[http2.StreamError](err); ok {
		return reset.Code == http2.ErrCodeRefusedStream
	}
	return err != nil && (err.Error() == "http2: client conn not usable" || err.Error() == "http2: Transport received Server's graceful shutdown GOAWAY")
}

// readRequest keeps the target from net/http, which would judge and rewrite it.
func readRequest(first []byte, rest io.Reader, addr string) (*http.Request, error) {
	method, first, _ := bytes.Cut(first, []byte{' '})
	target, first, _ := bytes.Cut(first, []byte{' '})
	req, err := http.ReadRequest(bufio.NewReader(io.MultiReader(strings.NewReader(string(method)+" / "), bytes.NewReader(first), rest)))
	if err != nil {
		return nil, err
	}
	path, query, asks := strings.Cut(string(target), "?")
	if strings.HasPrefix(path, "//") {
		path = "//" + req.Host + path // which is taken off again
	}
	req.URL, req.RequestURI, req.TransferEncoding = &url.URL{Scheme: "http", Host: addr, Opaque: path, RawQuery: query, ForceQuery: asks}, "", nil
	if _, has := req.Header["User-Agent"]; !has {
		req.Header["User-Agent"] = nil // or net/http would add its own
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
