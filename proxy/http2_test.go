package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strings"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func (f *fixture) client(h2 bool) *http.Client {
	transport := &http.Transport{Protocols: &http.Protocols{}, DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", f.addr)
	}}
	transport.Protocols.SetUnencryptedHTTP2(h2)
	transport.Protocols.SetHTTP1(!h2)
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: Patience}
}

// head is a response whose body has been read.
type head struct {
	StatusCode      int
	Header, Trailer http.Header
}

// send takes fields as names and values in turn.
func (f *fixture) send(client *http.Client, method, target string, body io.Reader, fields ...string) (head, string) {
	f.t.Helper()
	req, err := http.NewRequestWithContext(f.t.Context(), method, "http://app.test"+target, body)
	Check(f.t, err)
	for i := 0; i < len(fields); i += 2 {
		req.Header.Set(fields[i], fields[i+1])
	}
	return f.do(client, req)
}

func (f *fixture) do(client *http.Client, req *http.Request) (head, string) {
	f.t.Helper()
	resp, err := client.Do(req)
	Check(f.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	Check(f.t, err)
	return head{resp.StatusCode, resp.Header, resp.Trailer}, string(text)
}

var h2Backend = machine.Config{Services: []machine.Service{{Ports: []machine.Port{{Port: 80, Handlers: []string{"http"}, HTTPOptions: machine.HTTPOptions{H2Backend: true}}}}}}

// withEitherApp runs a test on every path, to an app of HTTP/1.1 and to one of HTTP/2.
func withEitherApp(t *testing.T, test func(t *testing.T, f *fixture, client *http.Client, version int)) {
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("app ", version), func(t *testing.T) {
			onEveryPath(t, func(t *testing.T, f *fixture, client *http.Client) {
				if version == 2 {
					f.configure(h2Backend)
				}
				test(t, f, client, version)
			})
		})
	}
}

func TestTargetsBodiesAndTrailersCrossBetweenVersions(t *testing.T) {
	withEitherApp(t, func(t *testing.T, f *fixture, client *http.Client, version int) {
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			w.Header()["Content-Type"] = nil
			w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			w.Header().Set("Rouse-Error", "forged")
			w.Header().Set("Seen", fmt.Sprint(r.ProtoMajor, " ", r.Method, " ", r.RequestURI, " ", r.Host, " ", r.Header["Fly-Client-Ip"], r.Header["Cookie"]))
			if r.Method == http.MethodHead {
				w.Header().Set("Content-Length", "12")
				return
			}
			w.Header().Set("Trailer", "Echoed")
			_, _ = io.Copy(w, r.Body)
			w.Header().Set("Echoed", r.Trailer.Get("Sum"))
		})
		payload := strings.Repeat("0123456789", 200_000)
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://app.test/a%2Fb//c?x=%20;y", struct{ io.Reader }{strings.NewReader(payload)})
		Check(t, err)
		req.Trailer = http.Header{"Sum": {"7"}}
		req.Header["Fly-Client-Ip"] = []string{"6.6.6.6"}
		req.Header["Cookie"] = []string{`a={"b":1}; c=2`}
		resp, text := f.do(client, req)
		Equal(t, "the echo is whole", text == payload, true)
		Equal(t, "the app saw", resp.Header.Get("Seen"), fmt.Sprint(version, ` PUT /a%2Fb//c?x=%20;y app.test [127.0.0.1] [a={"b":1}; c=2]`))
		Equal(t, "the trailer", resp.Trailer.Get("Echoed"), "7")
		Equal(t, "the fields", fmt.Sprint(resp.Header["Set-Cookie"], resp.Header["Content-Type"], resp.Header["Rouse-Error"]), "[a=1 b=2] [] []")

		resp, _ = f.send(client, http.MethodHead, "//x", nil)
		Equal(t, "the length for HEAD", resp.Header.Get("Content-Length"), "12")
		Contains(t, resp.Header.Get("Seen"), " HEAD //x ")
		_, text = f.send(client, http.MethodPost, "/", strings.NewReader("sized"), "Expect", "100-continue")
		Equal(t, "the sized echo", text, "sized")
	})
}

func TestACancelAndABreakBothGetThrough(t *testing.T) {
	withEitherApp(t, func(t *testing.T, f *fixture, client *http.Client, _ int) {
		cancelled := make(chan struct{})
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "first")
			_ = http.NewResponseController(w).Flush()
			if r.URL.Path == "/break" {
				panic(http.ErrAbortHandler)
			}
			<-r.Context().Done()
			close(cancelled)
		})
		resp, err := client.Get("http://app.test/stream")
		Check(t, err)
		_, err = io.ReadFull(resp.Body, make([]byte, len("first")))
		Check(t, err)
		resp.Body.Close()
		<-cancelled
		f.awaitMetric("rouse_gate_in_flight_requests", 0)

		if resp, err = client.Get("http://app.test/break"); err == nil {
			_, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		ErrorContains(t, err)
	})
}

func TestAStreamIsHeldAndLetGoLikeAnyRequest(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Starting)
	client := f.client(true)
	ctx, cancel := context.WithCancel(t.Context())
	abandoned, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://app.test/", strings.NewReader("never"))
	Check(t, err)
	go func() { _, _ = client.Do(abandoned) }() //nolint:bodyclose // it gets no response
	f.awaitMetric("rouse_gate_held_requests", 1)
	cancel()
	f.awaitMetric("rouse_gate_held_requests", 0)
	resp, _ := f.send(client, http.MethodGet, "/", nil, "Rouse-Budget", "0s")
	Equal(t, "the refusal", fmt.Sprint(resp.StatusCode, resp.Header["Rouse-Error"], resp.Header["Retry-After"]), "503 [wake_timeout] [1]")

	var hints string
	req, err := http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error { hints = fmt.Sprint(status, header); return nil },
	}), http.MethodGet, "http://app.test/", nil)
	Check(t, err)
	go func() {
		f.awaitMetric("rouse_gate_held_requests", 1)
		f.setState(machine.Started)
		f.accept().expect("GET / ").skipHead().send("HTTP/1.1 103 Early Hints\nLink: </a>\n\n" + ok)
	}()
	resp, text := f.do(client, req)
	Equal(t, "the answer", hints+text+resp.Header.Get("Link"), "103 map[Link:[</a>]]ok")
	Contains(t, resp.Header.Get("Server-Timing"), "wake;dur=")
}

// frames is an HTTP/2 client that checks nothing.
type frames struct {
	*xhttp2.Framer
	conn *net.TCPConn
	next uint32
}

func (f *fixture) visitWithFrames(settings ...xhttp2.Setting) *frames {
	conn := f.visit("PRI * HTTP/2.0\n\nSM\n\n").conn
	client := &frames{xhttp2.NewFramer(conn, conn), conn, 1}
	client.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	Check(f.t, client.WriteSettings(settings...))
	return client
}

// open takes fields as names and values in turn.
func (c *frames) open(end bool, method, path string, fields ...string) (id uint32, err error) {
	return c.openAt("app.test", end, method, path, fields...)
}

func (c *frames) openAt(host string, end bool, method, path string, fields ...string) (id uint32, err error) {
	const frameSize = 16 << 10
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encoder.SetMaxDynamicTableSizeLimit(0)
	fields = append([]string{":method", method, ":scheme", "http", ":authority", host, ":path", path}, fields...)
	for i := 0; i < len(fields); i += 2 {
		_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]})
	}
	id = c.next
	c.next += 2
	first := block.Next(frameSize)
	err = c.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: id, BlockFragment: first, EndStream: end, EndHeaders: block.Len() == 0})
	for err == nil && block.Len() > 0 {
		fragment := block.Next(frameSize)
		err = c.WriteContinuation(id, block.Len() == 0, fragment)
	}
	return id, err
}

// outcome returns a stream's status, or how it was ended without one.
func (c *frames) outcome(id uint32) string {
	for {
		frame, err := c.ReadFrame()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return "nothing"
		}
		if err != nil {
			return "closed"
		}
		if headers, ok := frame.(*xhttp2.MetaHeadersFrame); ok && headers.StreamID == id {
			return headers.PseudoValue("status")
		}
		if _, ok := frame.(*xhttp2.RSTStreamFrame); ok && frame.Header().StreamID == id {
			return "reset"
		}
	}
}

func TestNoStreamBecomesTwoRequests(t *testing.T) {
	f := newFixture(t)
	for want, requests := range map[string][][]string{
		"400": {
			{"GET /evil HTTP/1.1", "/"}, {"GET", "/ HTTP/1.1"}, {"GET", "/", "transfer-encoding", "chunked"}, {"GET", "/", "connection", "x-forwarded-for"},
			{"GET", "/", "a", "b\r\nHost: other"}, {"GET", "/", "a: b", "c"}, {"GET", "/\r\n\r\n"}, {"GET", "http://other.test/"},
			{"POST", "/", "content-length", "5"}, {"POST", "/", "content-length", "0", "content-length", "0"}, {"GET", "/", "Capital", "letter"},
		},
		"431": {{"GET", "/", "a", strings.Repeat("a", 40_000), "b", strings.Repeat("a", 30_000)}},
		"405": {{"CONNECT", "/"}, {"CONNECT", "/", ":protocol", "h2c"}},
	} {
		for _, request := range requests {
			client := f.visitWithFrames()
			id, err := client.open(true, request[0], request[1], request[2:]...)
			Check(t, err)
			Equal(t, fmt.Sprintf("%.60q", request), client.outcome(id), want)
			if want == "400" {
				Equal(t, fmt.Sprintf("after the answer to %.60q", request), client.outcome(id), "reset")
			}
		}
	}
	f.wantNoMoreConnections()

	// A length that the stream does not keep to is never passed on as if it had.
	client := f.visitWithFrames()
	for _, fields := range [][]string{{"content-length", "5"}, {"content-length", "5", "trailer", "sum"}} {
		id, err := client.open(false, "POST", "/", fields...)
		Check(t, err)
		app := f.accept().skipHead()
		Check(t, client.WriteData(id, true, []byte("abc")))
		rest, err := io.ReadAll(app.in)
		if bytes.HasSuffix(rest, []byte("0\r\n\r\n")) || len(rest) > len("3\r\nabc\r\n") || err == nil {
			t.Errorf("the app got %q and %v, want a reset", rest, err)
		}
	}

	_, err := client.open(true, "GET", "/", "host", "other.test")
	Check(t, err)
	f.accept().expect("GET / HTTP/1.1\nHost: app.test\n" + forwardedFromHTTP2)
}

func TestAFloodOfResetsCostsOnlyItsConnection(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Starting)
	flood := f.visitWithFrames()
	// In bursts that a bound on queues alone would put up with for ever.
	for sent, closed := 0, false; !closed; {
		for range 100 {
			id, err := flood.open(true, "GET", "/")
			closed = err != nil || flood.WriteRSTStream(id, xhttp2.ErrCodeCancel) != nil
			if closed {
				break
			}
			sent++
		}
		id, _ := flood.open(true, "GET", readyPath)
		closed = closed || flood.outcome(id) == "closed"
		if sent > 20_000 {
			t.Fatal("the connection is still open")
		}
	}
	f.awaitError("reset_flood")
	f.awaitMetric("rouse_gate_held_requests", 0)
	f.setState(machine.Started)
	f.serveApp(func(http.ResponseWriter, *http.Request) {})
	resp, _ := f.send(f.client(true), http.MethodGet, "/", nil)
	Equal(t, "another client's status", resp.StatusCode, http.StatusOK)
}

func TestAStreamThatStallsIsEnded(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.HeadTimeout = shortLimit
		o.SilenceTimeout = 2 * shortLimit
	})
	f.serveApp(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			fmt.Fprint(w, strings.Repeat("x", 1<<20))
		}
	})
	client := f.visitWithFrames()
	id, err := client.open(false, "POST", "/")
	Check(t, err)
	Equal(t, "a body that never comes", client.outcome(id), "408")

	client = f.visitWithFrames()
	id, err = client.open(true, "GET", "/")
	Check(t, err)
	Equal(t, "the status", client.outcome(id), "200")
	if end := client.outcome(id); end != "reset" && end != "closed" {
		t.Errorf("a window that is never opened gave %q", end)
	}
	f.awaitMetric("rouse_gate_in_flight_requests", 0)
}

func TestShutdownLetsAStreamFinish(t *testing.T) {
	f := newFixture(t)
	idle := f.visitWithFrames()
	busy := f.visitWithFrames()
	id, err := busy.open(true, "GET", "/")
	Check(t, err)
	app := f.accept().skipHead()
	clean := make(chan bool)
	go func() { clean <- f.shutdown(t.Context()) }()
	Equal(t, "an idle connection", idle.outcome(1), "closed")
	app.send(ok)
	Equal(t, "the status", busy.outcome(id), "200")
	Equal(t, "the shutdown is clean", <-clean, true)
}

// The response has left the proxy's streams long before the client has it.
func TestShutdownWaitsForASlowClientToGetItsResponse(t *testing.T) {
	const size = 200_000
	f := newFixture(t)
	client := f.visitWithFrames(xhttp2.Setting{ID: xhttp2.SettingInitialWindowSize, Val: size})
	Check(t, errors.Join(client.conn.SetReadBuffer(16<<10), client.WriteWindowUpdate(0, size)))
	id, err := client.open(true, "GET", "/")
	Check(t, err)
	f.accept().skipHead().send("HTTP/1.1 200 OK\nContent-Length: 200000\n\n" + strings.Repeat("x", size))
	f.awaitMetric(inFlight, 0)
	clean := make(chan bool)
	go func() { clean <- f.shutdown(t.Context()) }()
	time.Sleep(2 * shortLimit) // longer than a closing connection lingers
	Check(t, client.WritePing(false, [8]byte{}))
	Equal(t, "what arrives", len(client.data(id, size)), size)
	client.conn.Close()
	Equal(t, "the shutdown is clean", <-clean, true)
}
