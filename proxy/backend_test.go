package proxy

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestAStreamThatAnAppTurnsAwayUnseenIsSentAgain(t *testing.T) {
	const clients, each = 40, 10
	f := newFixture(t)
	f.configure(h2Backend)
	f.setState(machine.Starting)
	var seen atomic.Int64
	server := &http.Server{Protocols: &http.Protocols{}, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 10}, ReadHeaderTimeout: Patience}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if seen.Add(1)%50 == 0 {
			w.Header().Set("Connection", "close") // a GOAWAY
		}
		_, _ = w.Write(body)
	})
	go func() { _ = server.Serve(f.backend) }()
	defer func() { _ = server.Close() }()

	var all sync.WaitGroup
	for i := range clients {
		client := f.client(false)
		all.Go(func() {
			for j := range each {
				body := strings.Repeat(fmt.Sprint(i, j), 1+i*j*20)
				_, text := f.send(client, http.MethodPost, "/", strings.NewReader(body))
				Equal(t, "the echo of "+text[:min(len(text), 20)], text == body, true)
			}
		})
	}
	f.awaitMetric("rouse_gate_held_requests", clients)
	f.setState(machine.Started)
	all.Wait()
	Equal(t, "the requests that the app saw", seen.Load(), clients*each)
}

func TestAnH2BackendGetsWhatItsTranslationCouldChokeOn(t *testing.T) {
	f := newFixture(t)
	f.configure(h2Backend)
	f.serveApp(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		n, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set("Seen", fmt.Sprint(n, " ", r.RequestURI))
	})
	visitor := f.visit("POST /?100% HTTP/1.1\nHost: app.test\nExpect: 100-continue\nContent-Length: 3950\n\n" + strings.Repeat("x", 3950))
	Contains(t, visitor.head()+visitor.head(), " 100 ", "Seen: 3950 /?100%\n")
	// The app gives up on a stream whose client has yet to say more.
	f.visit("POST /crash HTTP/1.1\nHost: app.test\nTransfer-Encoding: chunked\n\n1\nx\n").expectFailure(http.StatusBadGateway, "app_no_answer")
}

func TestAnH2BackendThatIsNoneIsNamed(t *testing.T) {
	f := newFixture(t)
	f.configure(h2Backend)
	server := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: Patience}
	go func() { _ = server.Serve(f.backend) }()
	defer func() { _ = server.Close() }()
	visitor := f.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 200ms\n\n")
	Contains(t, visitor.expectFailure(http.StatusServiceUnavailable, "app_not_ready"), "does not answer in HTTP/2")
}

func TestAnEarlyAnswerReachesAStreamThatIsStillSending(t *testing.T) {
	f := newFixture(t)
	client := f.visitWithFrames()
	id, err := client.open(false, "POST", "/")
	Check(t, err)
	app := f.accept().skipHead().send(ok)
	Equal(t, "the status", client.outcome(id), "200")
	Check(t, client.WriteData(id, true, []byte("late")))
	app.expect("4\nlate\n0\n\n")
}

func TestOneAppsStreamsLeaveRoomForOtherVisitors(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.MaxConnections = 40 })
	f.setState(machine.Starting)
	client := f.visitWithFrames()
	for range 20 {
		_, err := client.open(true, "GET", "/")
		Check(t, err)
	}
	f.awaitMetric("rouse_gate_held_requests", 20)
	id, err := client.open(true, "GET", "/")
	Check(t, err)
	Equal(t, "a stream beyond the app's share", client.outcome(id), "503")
	f.visit("GET / HTTP/1.1\nHost: other.test\n\n").expectFailure(http.StatusNotFound, "unknown_host")
}

func TestAnHTTP2ConnectionMustBeginARequestInTime(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.HeadTimeout = shortLimit
		o.SilenceTimeout = time.Hour
	})
	Equal(t, "the connection", f.visitWithFrames().outcome(1), "closed")
	f.awaitError("client_timeout")
}

func TestABodyIsNotKeptThroughALongResponse(t *testing.T) {
	f := newFixture(t)
	body := strings.Repeat("x", 100_000)
	visitor := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 100000\n\n" + body)
	app := f.accept().skipHead().expect(body)
	Equal(t, "it is kept for a replay", f.metric("rouse_proxy_body_bytes") >= 100_000, true)
	app.send(chunked)
	visitor.expect(chunked)
	f.awaitMetric("rouse_proxy_body_bytes", 0)
}

func TestAHeadTooLargeForAnH2BackendCostsNoOtherStream(t *testing.T) {
	f := newFixture(t)
	f.configure(h2Backend)
	finish := make(chan struct{})
	server := &http.Server{Protocols: &http.Protocols{}, MaxHeaderBytes: 16 << 10, ReadHeaderTimeout: Patience}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-finish
		fmt.Fprint(w, "whole")
	})
	go func() { _ = server.Serve(f.backend) }()
	defer func() { _ = server.Close() }()
	bystander := f.visit(get).skipHead()
	Contains(t, f.visit("GET / HTTP/1.1\nHost: app.test\nCookie: "+strings.Repeat("x", 20_000)+"\n\n").expectFailure(431, "head_too_large"), "the app takes")
	close(finish)
	bystander.expect("5\nwhole\n0\n\n")
}

func TestAStreamsWindowIsNotKeptThroughALongResponse(t *testing.T) {
	f := newFixture(t)
	f.serveApp(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	resp, err := f.client(true).Post("http://app.test/", "", io.LimitReader(&zeros{}, 20<<20))
	Check(t, err)
	defer resp.Body.Close()
	f.awaitMetric("rouse_proxy_body_bytes", 0)
}
