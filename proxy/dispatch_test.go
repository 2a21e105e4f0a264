package proxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

const held, inFlight = "rouse_gate_held_requests", "rouse_gate_in_flight_requests"

func TestAHeldRequestIsForwardedAndToldOfItsWait(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Suspended)
	client := f.visit(post)
	f.awaitMetric(held, 1)
	f.setState(machine.Started)
	app := f.accept().skipHead().expect("hi").send("HTTP/1.1 204 No Content\nServer-Timing: db;dur=1\n\n")
	Contains(t, client.head(), "Server-Timing: db;dur=1\nServer-Timing: wake;dur=", ";desc=suspended\n")

	client.send(get)
	app.skipHead().send(ok)
	client.expect(ok)
}

func TestRouseBudgetShortensTheHold(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Stopped)
	client := f.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 20ms\n\n")
	Contains(t, client.expectFailure(503, "wake_timeout"), "20ms")
	Contains(t, client.send("HEAD / HTTP/1.1\nHost: app.test\nrouse-budget: 0s\n\n").head(), "503")
	client.send("GET / HTTP/1.1\nHost: nobody.test\n\n").expectFailure(404, "unknown_host")
}

func TestAClientThatLeavesIsNoticed(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Stopped)
	client := f.visit(post)
	f.awaitMetric(held, 1)
	client.conn.Close()
	f.awaitMetric(held, 0)
	f.setState(machine.Started)
	f.wantNoMoreConnections()

	for _, sentSoFar := range []string{"", chunked + "1\na\n"} { // a long poll, and a quiet stream
		client = f.visit(get)
		app := f.accept().skipHead().send(sentSoFar)
		client.expect(sentSoFar).conn.Close()
		app.expectEnd()
		f.awaitMetric(inFlight, 0)
	}
}

func TestAHangUpBehindALargeBodyIsNoticed(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Stopped)
	for range 30 { // more in all than the node's allowance, which has to come back
		client := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 9000000\n\n")
		_, err := client.conn.Write(make([]byte, 9_000_000))
		Check(t, err)
		f.awaitMetric(held, 1)
		client.conn.Close()
		f.awaitMetric(held, 0)
	}
	f.setState(machine.Started)
	f.wantNoMoreConnections()
}

func TestABodyTooLargeToReadAheadStillArrivesWhole(t *testing.T) {
	f := newFixture(t)
	f.setState(machine.Stopped)
	body := make([]byte, 30<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	client := f.visit(fmt.Sprintf("POST / HTTP/1.1\nHost: app.test\nContent-Length: %d\n\n", len(body)))
	_, err := client.conn.Write(body[:10<<20])
	Check(t, err)
	go func() { _, _ = client.conn.Write(body[10<<20:]) }()
	f.setState(machine.Started)
	got, err := io.ReadAll(io.LimitReader(f.accept().skipHead().in, int64(len(body))))
	Check(t, err)
	Equal(t, "the body is whole", bytes.Equal(got, body), true)
}

func TestOnlySafeRequestsAreSentAgain(t *testing.T) {
	f := newFixture(t)
	client := f.visit(get)
	pooled := f.accept().skipHead().send(ok)
	client.expect(ok).send(get)
	pooled.skipHead().conn.Close() // as if its keep-alive ran out just then
	f.accept().skipHead().send("HTTP/1.0 200 OK\nContent-Length: 2\n\nok")
	client.expect(ok)

	for _, method := range []string{"POST", "PUT", "DELETE", "PATCH"} {
		// Pipelined, so that it follows on the GET's connection at once.
		client.send(get + strings.Replace(post, "POST", method, 1))
		app := f.accept().skipHead().send(ok)
		client.expect(ok)
		if _, err := app.in.Peek(1); err != nil { // the proxy was slow, and chose a new one
			app = f.accept()
		}
		app.skipHead().expect("hi").conn.Close()
		client.expectFailure(502, "app_no_answer")
		f.wantNoMoreConnections()
	}
	client.send(get)
	f.accept().skipHead().conn.Close() // a new connection, so not an idle one's end
	client.expectFailure(502, "app_no_answer")
	f.wantNoMoreConnections()
}

func TestAGetThatKillsTheAppGoesNoFurther(t *testing.T) {
	f := newFixture(t)
	client := f.visit(get)
	pooled := f.accept().skipHead().send(ok)
	client.expect(ok).send(get)
	pooled.skipHead()
	f.backend.Close()
	pooled.conn.Close()
	client.expectFailure(502, "app_no_answer")
	Equal(t, "returns to the gate", f.metric("rouse_proxy_retries_total"), 0)
}

func TestNoRequestIsSentOnASpoiledConnection(t *testing.T) {
	for name, spoil := range map[string]func(*fixture, *side){
		"closed":      func(_ *fixture, app *side) { app.conn.Close() },
		"stray bytes": func(_ *fixture, app *side) { app.send("HTTP/1.1 408 Timeout\n\n") },
		"slept": func(f *fixture, app *side) {
			f.setState(machine.Suspended)
			app.expectEnd()
			f.setState(machine.Started)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			client := f.visit(get)
			app := f.accept().skipHead().send(ok)
			client.expect(ok)
			spoil(f, app)
			client.send(get)
			app = f.accept().skipHead().send(ok)
			client.expect(ok)
			spoil(f, app)
			client.send(post)
			f.accept().skipHead().expect("hi").send(ok)
			client.expect(ok)
		})
	}
}

// moveToBareSocket makes the app a socket that is bound and not listening: it
// refuses, and no other test can take its port.
func (f *fixture) moveToBareSocket() (socket int, addr string) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	Check(f.t, err)
	f.t.Cleanup(func() { syscall.Close(socket) })
	Check(f.t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	Check(f.t, err)
	addr = fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
	f.setState(machine.Stopped)
	f.gates.Observe(machine.Status{Spec: f.spec, State: machine.Started, Booted: true, Addr: addr})
	return socket, addr
}

func TestAFullAcceptQueueIsExplained(t *testing.T) {
	f := newFixture(t)
	socket, addr := f.moveToBareSocket()
	Check(t, syscall.Listen(socket, 0))
	f.newSide(net.Dial("tcp", addr)) // takes the queue's only place
	client := f.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 200ms\n\n")
	Contains(t, client.expectFailure(503, "app_not_ready"), "is not accepting connections", "hard_limit")
}

func TestARefusedDialIsHeldUntilTheBudget(t *testing.T) {
	f := newFixture(t)
	f.moveToBareSocket()
	Contains(t, f.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 50ms\n\n").expectFailure(503, "app_not_ready"), "nothing listens on port")
	before := f.metric("rouse_proxy_retries_total")
	client := f.visit(post)
	Eventually(t, "the POST has been refused too", func() bool { return f.metric("rouse_proxy_retries_total") > before })
	f.setState(machine.Stopped)
	f.setState(machine.Started)
	f.accept().skipHead().expect("hi").send(ok)
	Contains(t, client.head(), "200 OK")
}

func TestSlowAndSilentPeersTimeOut(t *testing.T) {
	short := func(o *Options) { o.SilenceTimeout = shortLimit }
	t.Run("a head that trickles", func(t *testing.T) {
		f := newFixture(t, func(o *Options) { o.HeadTimeout = shortLimit })
		client := f.visit("GET / HTTP/1.1\nA: ")
		go func() {
			for err := error(nil); err == nil && t.Context().Err() == nil; time.Sleep(shortLimit / 20) {
				_, err = client.conn.Write([]byte("a"))
			}
		}()
		client.expectFailure(408, "client_timeout")
		f.visit("").expectEnd()
	})
	t.Run("a body that stops", func(t *testing.T) {
		newFixture(t, short).visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 5\n\nab").expectFailure(408, "client_timeout")
	})
	t.Run("an app that never answers", func(t *testing.T) {
		client := newFixture(t, short).visit(get)
		Contains(t, client.expectFailure(504, "app_timeout"), "idle_timeout")
		client.expectEnd() // and then an idle client
	})
	t.Run("a client that stops reading", func(t *testing.T) {
		f := newFixture(t, short)
		f.visit(get)
		app := f.accept().skipHead().send("HTTP/1.1 200 OK\n\n")
		var err error
		for filler := make([]byte, 1<<20); err == nil; {
			_, err = app.conn.Write(filler)
		}
		Equal(t, "it was the test that gave up", os.IsTimeout(err), false)
	})
	t.Run("traffic one way is not silence", func(t *testing.T) {
		f := newFixture(t, short)
		client := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 25\n\n")
		app := f.accept().skipHead()
		for range 25 {
			time.Sleep(shortLimit / 10)
			client.send("a")
			app.expect("a")
		}
		app.send(ok)
		client.expect(ok)
	})
}

// faultyListener runs out of descriptors, and then gives a connection that panics.
type faultyListener struct {
	net.Listener
	calls atomic.Int32
}

type panickyConn struct{ net.Conn }

func (panickyConn) Read([]byte) (int, error) { panic("a bug") }

func (l *faultyListener) Accept() (net.Conn, error) {
	call := l.calls.Add(1)
	if call <= 3 {
		return nil, os.NewSyscallError("accept", syscall.EMFILE)
	}
	conn, err := l.Listener.Accept()
	if call == 4 {
		return panickyConn{conn}, err
	}
	return conn, err
}

func TestAcceptErrorsAndPanicsCostOnlyAConnection(t *testing.T) {
	f := newFixture(t)
	front := &faultyListener{Listener: listenOnLoopback(t)}
	f.addr = front.Addr().String()
	f.proxy.Serve(front)
	f.visit(get).expectEnd()
	Equal(t, "panics", f.metric("rouse_proxy_panics_total"), 1)
	client := f.visit(get)
	f.accept().skipHead().send(ok)
	client.expect(ok)
}

func TestShutdownLetsRequestsFinish(t *testing.T) {
	f := newFixture(t)
	idle := f.visit("")
	busy := f.visit(get)
	app := f.accept().skipHead()
	clean := make(chan bool, 1)
	go func() { clean <- f.shutdown(t.Context()) }()
	idle.expectEnd()
	app.send(ok)
	busy.expect("HTTP/1.1 200 OK\nContent-Length: 2\nConnection: close\n\nok").expectEnd()
	Equal(t, "clean", <-clean, true)
}

func TestShutdownOutOfTimeRefusesAndCutsOff(t *testing.T) {
	f := newFixture(t)
	streaming := f.visit(get)
	app := f.accept().skipHead().send(chunked)
	streaming.expect(chunked)
	f.setState(machine.Stopping)
	waiting := f.visit(get)
	f.awaitMetric(held, 1)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	Equal(t, "clean", f.shutdown(ended), false)
	waiting.expectFailure(503, "shutting_down")
	streaming.expectEnd()
	app.expectEnd()
}
