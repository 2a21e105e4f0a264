package h2client

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2/hpack"

	"rouse/internal/lab/example"
	. "rouse/internal/lab/testenv"
)

// dial connects to net/http's HTTP/2 server, until ctx ends.
func dial(ctx context.Context, t *testing.T, handler http.HandlerFunc) (*Conn, *httptest.Server) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	dialer := Dialer{Addr: server.Listener.Addr().String(), TLS: &tls.Config{RootCAs: roots, ServerName: "example.com"}}
	conn, err := dialer.Dial(ctx, time.Now().Add(time.Minute))
	Check(t, err)
	t.Cleanup(conn.Close)
	return conn, server
}

func get(path string) *Stream {
	return &Stream{Request: Request{Method: http.MethodGet, Path: path}, Sink: new(bytes.Buffer)}
}

func TestStreamsAreOpenAtOnceAndEachGetsItsOwnAnswer(t *testing.T) {
	const streams = 8
	var arrived sync.WaitGroup
	arrived.Add(streams)
	conn, _ := dial(t.Context(), t, func(w http.ResponseWriter, r *http.Request) {
		arrived.Done()
		arrived.Wait()
		fmt.Fprint(w, r.Host, r.URL, r.Header.Get("Accept"))
	})
	for i := range streams {
		s := get("/" + strings.Repeat("long", i*20)) // the length of some needs a second and a third byte
		s.Fields = []hpack.HeaderField{{Name: "accept", Value: "*/*"}}
		Check(t, conn.Start(s))
	}
	for range streams {
		s, err := conn.Next()
		Check(t, err)
		Equal(t, "the answer", fmt.Sprint(s.Status, " ", s.Sink), "200 example.com"+s.Path+"*/*")
	}
	Check(t, conn.Ping())
}

func TestABodyLargerThanEveryWindowGoesUpAndComesBack(t *testing.T) {
	const size = Window + 1_000_000
	conn, _ := dial(t.Context(), t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	sum := crc32.NewIEEE()
	Check(t, conn.Do(&Stream{Request: Request{Method: http.MethodPost, Path: "/", Body: &example.Filler{Left: size}, BodySize: size}, Sink: sum}))
	want, err := example.Sum(&example.Filler{Left: size})
	Check(t, err)
	Equal(t, "the sum", sum.Sum32(), want)
}

func TestTheStatusesAreThoseOfTheFinalHeadAndOfTheTrailers(t *testing.T) {
	conn, _ := dial(t.Context(), t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Padding", strings.Repeat("~", 3*frameSize)) // it needs CONTINUATION frames
		w.Header().Set("Grpc-Status", "0")
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprint(w, "body")
		if r.URL.Path == "/trailer" {
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "14")
		}
	})
	s := get("/trailer")
	Check(t, conn.Do(s))
	Equal(t, "with a trailer", s.Status+","+s.GRPCStatus, "418,14")
	s.Path = "/"
	Check(t, conn.Do(s))
	Equal(t, "the same stream again, without one", s.Status+","+s.GRPCStatus, "418,")
}

func TestAResetStreamIsAnError(t *testing.T) {
	conn, _ := dial(t.Context(), t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	ErrorContains(t, conn.Do(get("/")), "reset a stream", "INTERNAL_ERROR")
}

func TestAPingFailsOnceTheServerHasClosedTheConnection(t *testing.T) {
	conn, server := dial(t.Context(), t, http.NotFound)
	Check(t, conn.Ping())
	server.CloseClientConnections()
	Equal(t, "the ping failed", conn.Ping() != nil, true)
}

func TestTheEndOfTheContextEndsAWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	conn, _ := dial(ctx, t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	ErrorContains(t, conn.Do(get("/")), "closed")
}
