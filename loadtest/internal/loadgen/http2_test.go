package loadgen

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"rouse/internal/lab/example"
	. "rouse/internal/lab/testenv"
)

var secureApp = App{Name: "a", Host: "example.com"}

func serveTLS(t *testing.T, handler http.HandlerFunc) Edge {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	return Edge{Addr: server.Listener.Addr().String(), TLS: &tls.Config{RootCAs: roots}}
}

func TestAClosedLoopCountsEachRequestOnceOnTheConnectionsThatItNames(t *testing.T) {
	// run returns how many requests were counted, and how many connections they came on.
	run := func(loop ClosedLoop) (requests, connections int) {
		var mu sync.Mutex
		ids := map[string]bool{}
		callers := map[string]bool{}
		edge := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			ids[r.URL.RawQuery] = true
			callers[r.RemoteAddr] = true
			fmt.Fprintf(w, "a %s 0 m", r.URL.RawQuery)
		})
		requests, err := loop(t.Context(), edge, secureApp, 10, 50*time.Millisecond)
		Check(t, err)
		mu.Lock()
		defer mu.Unlock()
		Equal(t, "the requests counted", requests, len(ids))
		return requests, len(callers)
	}
	_, connections := run(SaturateStreams(4))
	Equal(t, "the connections for 10 streams", connections, 3)
	requests, connections := run(SaturateHandshakes)
	Equal(t, "most requests came from a new port", connections >= requests*9/10, true) // the kernel may use a port again
}

func TestAWrongAnswerInAStreamEndsTheLoop(t *testing.T) {
	grpcAnswer := func(text, status string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(appendMessage(nil, text))
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
		}
	}
	for name, c := range map[string]struct {
		loop    ClosedLoop
		handler http.HandlerFunc
		want    string
	}{
		"an error":          {SaturateStreams(1), http.NotFound, "status 404"},
		"another's answer":  {SaturateStreams(1), func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a 0 0 m") }, errCorrupted.Error()},
		"another's message": {SaturateCalls(1), grpcAnswer("a 0", "0"), errCorrupted.Error()},
		"a failed call":     {SaturateCalls(1), grpcAnswer("a 0", "14"), `trailer is "14"`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := c.loop(t.Context(), serveTLS(t, c.handler), secureApp, 1, time.Minute)
			ErrorContains(t, err, c.want)
		})
	}
}

func TestALargeBodyThatLacksAByteIsCorrupted(t *testing.T) {
	const size = 100_000
	edge := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.Copy(w, &example.Filler{Left: size - 1})
			return
		}
		_, _ = r.Body.Read(make([]byte, 1))
		sum, _ := example.Sum(r.Body)
		fmt.Fprint(w, sum)
	})
	_, err := NewBody(size).Download(t.Context(), edge, secureApp)
	ErrorContains(t, err, errBodyCorrupted.Error())
	_, err = NewBody(size).Upload(t.Context(), edge, secureApp)
	ErrorContains(t, err, errBodyCorrupted.Error())
}
