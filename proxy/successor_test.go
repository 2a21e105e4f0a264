package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// handOver makes next the successor of the fixture's proxy.
func (f *fixture) handOver(next *fixture) {
	pairs := listenOnLoopback(f.t)
	f.proxy.HandOver(func(context.Context) (net.Conn, error) {
		ours, err := net.Dial("tcp", pairs.Addr().String())
		if err != nil {
			return nil, err
		}
		theirs, err := pairs.Accept()
		if err == nil {
			next.proxy.ServePredecessor(theirs)
		}
		return ours, err
	})
	f.gates.HandOver()
}

func TestHeldRequestsPassToTheSuccessorWhole(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		next := newLoneFixture(t)
		f.setState(machine.Starting)
		upload := f.visit("POST /up HTTP/1.1\nHost: app.test\nContent-Length: 12000002\n\nab")
		f.awaitMetric(held, 1)
		f.handOver(next)
		app := next.accept()
		Contains(t, app.head(), "POST /up ", "Fly-Client-IP: 127.0.0.1")
		const rest = 12_000_000 // more than an edge keeps until it hears that the request is admitted
		go func() { _, _ = upload.conn.Write(make([]byte, rest)) }()
		_, err := io.CopyN(io.Discard, app.expect("ab").in, rest)
		Check(t, err)
		app.send(ok)
		upload.expect("HTTP/1.1 200 OK\n")
	})
}

func TestOpenConnectionsOutlastAHandOver(t *testing.T) {
	const upgrade = "Connection: Upgrade\nUpgrade: websocket\n\n"
	f := newFixture(t)
	next := newLoneFixture(t)
	socket := f.visit("GET / HTTP/1.1\nHost: app.test\n" + upgrade)
	carried := f.accept().skipHead().send("HTTP/1.1 101 Switching Protocols\n" + upgrade)
	socket.skipHead()
	replayed := f.visit("")
	steered := f.visit("")
	f.awaitMetric("rouse_proxy_connections", 3)
	f.handOver(next)

	socket.send("ping")
	carried.expect("ping")
	Equal(t, "the streams that are carried", f.gates.Carrying()["m"].Streams, 1)

	steered.send("GET / HTTP/1.1\nHost: app.test\nFly-Force-Region: syd\n\n").expectFailure(http.StatusServiceUnavailable, "no_candidate")

	replayed.send(post)
	next.accept().skipHead().expect("hi").send("HTTP/1.1 307 Replay\nFly-Replay: instance=m\nConnection: close\nContent-Length: 0\n\n")
	app := next.accept()
	Contains(t, app.head(), "Fly-Replay-Src: instance=m;region=far")
	app.expect("hi").send(ok)
	Contains(t, replayed.head(), "200 OK", "Connection: close")
}

func TestAStoppingNodeAlsoWaitsForASlowRequestThatCameMeanwhile(t *testing.T) {
	f := newFixture(t)
	first := f.visit(get)
	firstAtApp := f.accept().skipHead()
	clean := make(chan bool, 1)
	go func() { clean <- f.proxy.Linger(t.Context()) }()
	second := f.visit(post)
	secondAtApp := f.accept().skipHead()
	time.Sleep(2 * lingerQuiet)
	firstAtApp.send(ok)
	first.skipHead()
	time.Sleep(2 * lingerQuiet)
	Equal(t, "it has stopped lingering", len(clean), 0)
	secondAtApp.send(ok)
	second.skipHead()
	Equal(t, "all finished", <-clean, true)
}

func TestOneLongRequestKeepsNobodyOutOfANodeThatIsStopping(t *testing.T) {
	f := newFixture(t)
	f.addOtherApp()
	poll := f.visit(get)
	f.accept().skipHead()
	timeout, expire := context.WithCancel(t.Context())
	clean := make(chan bool)
	f.proxy.Withdraw()
	go func() { clean <- f.proxy.Linger(timeout) }()
	for range 5 {
		f.visit(getOther).skipHead().expect("0").conn.Close()
	}
	expire()
	Equal(t, "the poll finished", <-clean, false)
	poll.expectFailure(http.StatusBadGateway, "host_lost")
	poll.conn.Close()
	Equal(t, "the shutdown had nothing left to cut off", f.shutdown(t.Context()), true)
}
