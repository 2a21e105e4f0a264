package proxy

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
	"rouse/proxy/internal/message"
)

const (
	someTrace   = "4bf92f3577b34da6a3ce929d0e0e4736"
	someSpan    = "00f067aa0ba902b7"
	traceparent = "00-" + someTrace + "-" + someSpan + "-01"
	tracestate  = "rojo=00f067aa0ba902b7,congo=t61rcWkgMzE"
)

// observed is a fixture whose access log and spans the test reads.
type observed struct {
	*fixture
	accesses chan Access
	spans    chan WakeSpan
}

func observeOnEitherWay(t *testing.T, test func(*testing.T, observed)) {
	for name, twoHops := range map[string]bool{"one node": false, "two hops": true} {
		t.Run(name, func(t *testing.T) {
			o := observed{accesses: make(chan Access, 100), spans: make(chan WakeSpan, 100)}
			o.fixture = newFixture(t, asHost, func(opts *Options) {
				opts.OnAccess = func(a Access) { o.accesses <- a }
				opts.OnWakeSpan = func(s WakeSpan) { o.spans <- s }
			})
			o.configure(machine.Config{Services: []machine.Service{{Autostart: new(true)}}})
			if twoHops {
				o.behindEdge(nil)
			}
			test(t, o)
		})
	}
}

func next[T any](t *testing.T, queue <-chan T) (item T) {
	t.Helper()
	select {
	case item = <-queue:
	case <-time.After(Patience):
		t.Fatalf("no %T came", item)
	}
	return item
}

// wake sends a request while the machine is stopped, and has the app answer it.
func (o observed) wake(fields string) {
	o.setState(machine.Stopped)
	visitor := o.visit("GET / HTTP/1.1\nHost: app.test\n" + fields + "\n")
	o.awaitMetric("rouse_gate_held_requests", 1)
	o.setState(machine.Started)
	o.accept().skipHead().send("HTTP/1.1 200 OK\nServer-Timing: db;dur=1\nContent-Length: 0\n\n")
	visitor.skipHead()
}

func TestTheAccessLogHasEachRequestOnceAndNoCredentials(t *testing.T) {
	observeOnEitherWay(t, func(t *testing.T, o observed) {
		o.serveApp(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Server-Timing", "wake;dur=5;desc=forged")
			fmt.Fprint(w, strings.Repeat("x", 100_000))
		})
		for protocol, h2 := range map[string]bool{"http/1.1": false, "http/2": true} {
			o.send(o.client(h2), "POST", "/cart?token=hunter2", strings.NewReader("hunter2"),
				"Authorization", "hunter2", "Cookie", "hunter2", "User-Agent", "browser", "Traceparent", traceparent)
			got := next(t, o.accesses)
			Equal(t, "the client", got.Client.String(), "127.0.0.1")
			want := Access{
				Protocol: protocol, Port: 80, Method: "POST", Host: "app.test", Path: "/cart", UserAgent: "browser", TraceID: someTrace,
				App: "app", Node: "host", Status: 200, Bytes: 100_000,
			}
			Same(t, "the entry", got, want, cmpopts.IgnoreFields(Access{}, "Arrived", "Duration", "Client"))
		}
		for request, want := range map[string]string{
			"GET /#hunter2 HTTP/1.1\nHost: nope.test\n\n":                  "404 unknown_host",
			"GET http://me:hunter2@app.test/ HTTP/1.1\nHost: app.test\n\n": "400 bad_request",
			"GET /?hunter2 HTTP/1.1\nno colon\n\n":                         "400 bad_request",
		} {
			o.visit(request).skipHead()
			got := next(t, o.accesses)
			Equal(t, "the outcome of "+request, fmt.Sprint(got.Status, " ", got.Error), want)
			Equal(t, "has the credential", strings.Contains(fmt.Sprint(got), "hunter2"), false)
		}
		Equal(t, "further entries", len(o.accesses), 0)
		Equal(t, "spans", len(o.spans), 0)
	})
}

func TestAWakeIsInTheAccessLogAndIsAChildOfTheRequestsSpan(t *testing.T) {
	observeOnEitherWay(t, func(t *testing.T, o observed) {
		o.wake("")
		Equal(t, "the trace of a request that has none", next(t, o.spans).TraceID, [16]byte{})
		next(t, o.accesses)

		o.wake("Traceparent: " + traceparent + "\nTracestate: a=1\nTracestate: b=2\n")
		access := next(t, o.accesses)
		Equal(t, "what it woke from", access.WakeFrom, "stopped")
		span := next(t, o.spans)
		Equal(t, "the trace", hex.EncodeToString(span.TraceID[:]), someTrace)
		Equal(t, "the parent", hex.EncodeToString(span.ParentID[:]), someSpan)
		Equal(t, "the rest", fmt.Sprintln(span.TraceState, span.App, span.Machine, span.From, span.End.After(span.Start)), "a=1,b=2 app m stopped true\n")

		o.wake("Traceparent: " + strings.TrimSuffix(traceparent, "1") + "0\n")
		Equal(t, "spans of a trace that is not sampled", len(o.spans), 0)
	})
}

func TestAWakeThatIsTooSlowIsLoggedAndIsAFailedSpan(t *testing.T) {
	observeOnEitherWay(t, func(t *testing.T, o observed) {
		o.setState(machine.Stopped)
		o.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 300ms\nTraceparent: "+traceparent+"\n\n").expectFailure(503, "wake_timeout")
		access := next(t, o.accesses)
		Equal(t, "the error", access.Error, "wake_timeout")
		Equal(t, "a wait is logged", access.Wake > 0, true)
		Equal(t, "the span's error", next(t, o.spans).Error, "wake_timeout")

		visitor := o.visit(get)
		o.awaitMetric("rouse_gate_held_requests", 1)
		visitor.conn.Close()
		Equal(t, "the status of a visitor who left", next(t, o.accesses).Status, statusClientLeft)
	})
}

func TestTraceContextReachesTheAppOnEveryPath(t *testing.T) {
	withEitherApp(t, func(t *testing.T, f *fixture, client *http.Client, _ int) {
		f.serveApp(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header["Traceparent"], r.Header["Tracestate"])
		})
		_, body := f.send(client, "GET", "/", nil, "Traceparent", traceparent, "Tracestate", tracestate)
		Equal(t, "what the app got", body, "["+traceparent+"] ["+tracestate+"]")
	})
}

func TestAWebSocketKeepsItsTraceContextAndIsLoggedWhenItEnds(t *testing.T) {
	observeOnEitherWay(t, func(t *testing.T, o observed) {
		const upgrade = "Connection: Upgrade\nUpgrade: websocket\n\n"
		visitor := o.visit("GET /chat HTTP/1.1\nHost: app.test\ntraceparent: " + traceparent + "\ntracestate: " + tracestate + "\n" + upgrade)
		app := o.accept()
		Contains(t, app.head(), traceparent, tracestate)
		app.send("HTTP/1.1 101 Switching Protocols\n" + upgrade)
		visitor.skipHead().conn.Close()
		app.conn.Close()
		Equal(t, "the status", next(t, o.accesses).Status, http.StatusSwitchingProtocols)

		_, err := o.visitWithFrames().open(false, "CONNECT", "/chat", ":protocol", "websocket", "traceparent", traceparent, "tracestate", tracestate)
		Check(t, err)
		Contains(t, o.accept().head(), traceparent, tracestate)
	})
}

func TestWhichTraceparentsAreValid(t *testing.T) {
	for value, want := range map[string]bool{
		traceparent:                                     true,
		"01" + traceparent[2:] + "-later":               true,
		traceparent + "-later":                          false,
		"ff" + traceparent[2:]:                          false,
		strings.ToUpper(traceparent):                    false,
		traceparent[:54]:                                false,
		"00-" + someTrace + "-0000000000000000-01":      false,
		"00-" + someTrace + "-" + someSpan + "00-01":    false,
		"00-" + someTrace[1:] + "g-" + someSpan + "-01": false,
		"": false,
	} {
		_, valid := parseTraceParent([]message.Field{message.NewField("Traceparent", value)})
		Equal(t, value, valid, want)
	}
}

func TestARawConnectionIsLoggedWhenItEnds(t *testing.T) {
	accesses := make(chan Access, 1)
	f := newFixture(t, func(opts *Options) { opts.OnAccess = func(a Access) { accesses <- a } })
	config := machine.Config{Services: []machine.Service{{Protocol: "tcp", Ports: []machine.Port{{Port: 5432}}}}}
	f.configure(config)
	f.proxy.SetConfig("app", &config)
	front := listenOnLoopback(t)
	f.proxy.serve(front, fixed(&listener{port: 5432, raw: true, onlyApp: "app"}))
	visitor := f.newSide(net.Dial("tcp", front.Addr().String())).send("ping")
	f.accept().expect("ping").conn.Close()
	visitor.conn.Close()
	got := next(t, accesses)
	Equal(t, "the entry", fmt.Sprintln(got.Protocol, got.Port, got.App, got.Status, got.Path == ""), "tcp 5432 app 0 true\n")
}
