package proxy

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
	"rouse/wakeup"
)

// relay stands between an edge and a real host.
type relay struct {
	// serialOnly closes multiplexed links at their greeting, as a host of release 1.0.0 does.
	serialOnly bool
	// bulk, if set, stops a link's bulk lane both ways until it is closed.
	bulk chan struct{}
	// forgotten is how many of the first sockets end without a word, at the edge's next bytes.
	// swallowed counts the times that those bytes were a request.
	forgotten, swallowed atomic.Int64
	// sockets counts those that were passed on, and stalled the directions that bulk has stopped.
	sockets, stalled atomic.Int64
}

// behindRelay is behindEdge, with the links passing through r to the fixture's proxy.
func (f *fixture) behindRelay(r *relay) *Proxy {
	outer := listenOnLoopback(f.t)
	inner := listenOnLoopback(f.t)
	f.proxy.ServeEdges(inner)
	go func() {
		for edge, err := outer.AcceptTCP(); err == nil; edge, err = outer.AcceptTCP() {
			go r.carry(edge, inner.Addr().(*net.TCPAddr))
		}
	}()
	return f.behindEdge(outer)
}

func (r *relay) carry(edge *net.TCPConn, to *net.TCPAddr) {
	const greeting, proof, id = 17, 32, 16
	defer edge.Close()
	var version, lane [1]byte
	if _, err := edge.Read(version[:]); err != nil || r.serialOnly && peer.LinkVersion(version[0]) != peer.SerialLink {
		return
	}
	host, err := net.DialTCP("tcp", nil, to)
	if err != nil {
		return
	}
	defer host.Close()
	number := r.sockets.Add(1)
	var isBulk atomic.Bool
	var back sync.WaitGroup
	back.Go(func() { r.pump(edge, host, &isBulk, math.MaxInt64) })
	_, _ = host.Write(version[:])
	if peer.LinkVersion(version[0]) == peer.MultiplexedLink {
		_, _ = io.CopyN(host, edge, greeting-1+proof+id)
		_, _ = edge.Read(lane[:])
		isBulk.Store(lane[0] == 1)
		_, _ = host.Write(lane[:])
	}
	r.pump(host, edge, &isBulk, number)
	back.Wait()
}

// pump passes a reset on as one.
func (r *relay) pump(to, from *net.TCPConn, isBulk *atomic.Bool, number int64) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 && r.bulk != nil && isBulk.Load() {
			r.stalled.Add(1)
			<-r.bulk
		}
		if number <= r.forgotten.Load() {
			if n > 3 && xhttp2.FrameType(buffer[3]) == xhttp2.FrameHeaders {
				r.swallowed.Add(1)
			}
			from.Close()
			to.Close()
			return
		}
		if n > 0 {
			_, err = to.Write(buffer[:n])
		}
		if err == io.EOF { //nolint:errorlint // a socket returns it bare
			_ = to.CloseWrite()
			return
		}
		if err != nil {
			_ = to.SetLinger(0)
			to.Close()
			return
		}
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	_, _ = io.Copy(w, r.Body)
}

func TestConcurrentRequestsShareALinkThatIsOpenBeforehand(t *testing.T) {
	const requests = 20
	f := newFixture(t, asHost)
	r := &relay{}
	edge := f.behindRelay(r)
	for host := range edge.hosts.Range {
		edge.KeepLinks(host.(*wakeup.Peer))
	}
	f.awaitMetric("rouse_proxy_connections", 2)
	f.setState(machine.Starting)
	f.serveApp(echo)
	var all sync.WaitGroup
	for i := range requests {
		client := f.client(i%2 == 0)
		all.Go(func() {
			_, text := f.send(client, http.MethodPost, "/", strings.NewReader(fmt.Sprint(i)))
			Equal(t, "the echo", text, fmt.Sprint(i))
		})
	}
	f.awaitMetric(held, requests)
	f.setState(machine.Started)
	all.Wait()
	Equal(t, "sockets between the nodes", r.sockets.Load(), 2)
}

func TestSmallRequestsPassWhileAllBulkIsStuck(t *testing.T) {
	f := newFixture(t, asHost)
	r := &relay{bulk: make(chan struct{})}
	config := rawConfig(80, "http")
	config.Services[0].Ports = append(config.Services[0].Ports, machine.Port{Port: 5432})
	f.configure(config)
	rawFront := listenOnLoopback(t)
	f.behindRelay(r).serve(rawFront, fixed(&listener{port: 5432, raw: true, onlyApp: "app"}))
	release := sync.OnceFunc(func() { close(r.bulk) })
	defer release()
	large := strings.Repeat("0123456789", 50_000)
	write := func(to *side) { go func() { _, _ = io.WriteString(to.conn, large) }() }

	downloader := f.visit(get)
	write(f.accept().skipHead().send("HTTP/1.1 200 OK\nConnection: close\nContent-Length: 500000\n\n"))
	uploader := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 500000\n\n")
	upload := f.accept().skipHead()
	write(uploader)
	raw := f.newSide(net.Dial("tcp", rawFront.Addr().String()))
	rawApp := f.accept()
	write(raw)
	Eventually(t, "bulk is stuck both ways", func() bool { return r.stalled.Load() == 2 })

	small := f.visit(post)
	f.accept().skipHead().expect("hi").send(ok)
	small.expect(ok)
	release()
	downloader.skipHead().expect(large)
	upload.expect(large)
	rawApp.expect(large)
}

// Whichever side of the host's GOAWAY a POST falls on, its app gets it once if it is answered, and otherwise never.
func TestAHostsShutdownLosesNoPost(t *testing.T) {
	f := newFixture(t, asHost)
	f.behindEdge(nil)
	var seen, answered atomic.Int64
	f.serveApp(func(http.ResponseWriter, *http.Request) { seen.Add(1) })
	var all sync.WaitGroup
	for range 8 {
		client := f.client(true)
		all.Go(func() {
			for {
				resp, text := f.send(client, http.MethodPost, "/", strings.NewReader("body"), "Rouse-Budget", "500ms")
				if resp.StatusCode != http.StatusOK {
					Contains(t, text, "host_unreachable")
					return
				}
				answered.Add(1)
			}
		})
	}
	Eventually(t, "requests flow", func() bool { return answered.Load() > 200 })
	Equal(t, "the shutdown is clean", f.shutdown(t.Context()), true)
	all.Wait()
	Equal(t, "the POSTs that the app saw", seen.Load(), answered.Load())
}

func TestARefusalOnAMultiplexedLinkLeavesTheBodyWhole(t *testing.T) {
	f := newFixture(t, asHost, func(o *Options) { o.MaxConnections = 3 })
	f.behindEdge(nil)
	occupant := f.visit(get)
	app := f.accept().skipHead()
	body := strings.Repeat("0123456789", 50_000)
	visitor := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 500000\n\n")
	go func() { _, _ = io.WriteString(visitor.conn, body) }()
	Contains(t, f.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 500ms\n\n").expectFailure(503, "host_unreachable"), "all the connections")
	app.send("HTTP/1.1 200 OK\nConnection: close\nContent-Length: 2\n\nok")
	occupant.expect(ok)
	f.accept().skipHead().expect(body).send(ok)
	visitor.expect(ok)
}

func TestAnUpgradeKeepsItsBodyApartFromItsTunnel(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		for _, body := range []string{"Content-Length: 0\n\n", "Content-Length: 2\n\n{}", "Transfer-Encoding: chunked\n\n2\n{}\n0\n\n"} {
			client := f.visit("POST / HTTP/1.1\nHost: app.test\nConnection: Upgrade\nUpgrade: tcp\n" + body + "early")
			_, content, _ := strings.Cut(body, "\n\n")
			app := f.accept().skipHead().expect(content).send("HTTP/1.1 101 UPGRADED\nConnection: Upgrade\nUpgrade: tcp\n\nhello").expect("early")
			client.expect("HTTP/1.1 101 UPGRADED\nUpgrade: tcp\nConnection: Upgrade\n\nhello")
			Check(t, client.conn.CloseWrite())
			app.expectEnd()
			app.send("goodbye").conn.Close()
			client.expect("goodbye").expectEnd()
		}
	})
}

func TestAHangUpBehindABodyReachesTheGate(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		f.setState(machine.Starting)
		for _, size := range []int{2, 3_000_000} {
			client := f.visit(fmt.Sprintf("POST / HTTP/1.1\nHost: app.test\nContent-Length: %d\n\n", size))
			_, err := client.conn.Write(make([]byte, size))
			Check(t, err)
			f.awaitMetric(held, 1)
			client.conn.Close()
			f.awaitMetric(held, 0)
		}
		f.awaitMetric("rouse_proxy_body_bytes", 0)
		f.setState(machine.Started)
		f.wantNoMoreConnections()
	})
}

func TestTrailersOnBothLanesReachTheirOwnRequests(t *testing.T) {
	f := newFixture(t, asHost)
	f.behindEdge(nil)
	f.serveApp(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "Who")
		echo(w, r)
		w.Header().Set("Who", r.Trailer.Get("Who"))
	})
	var all sync.WaitGroup
	for i := range 8 {
		client := f.client(true)
		size := []int64{10, 100_000}[i%2]
		all.Go(func() {
			for j := range 30 {
				req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://app.test/", io.LimitReader(&zeros{}, size))
				Check(t, err)
				req.Trailer = http.Header{"Who": {fmt.Sprint(i, " ", j/10)}}
				resp, _ := f.do(client, req)
				Equal(t, "the trailer", resp.Trailer.Get("Who"), req.Trailer.Get("Who"))
			}
		})
	}
	all.Wait()
}

func TestAGetThatFindsOneLinkDeadTriesNoOtherOldOne(t *testing.T) {
	const crowd = 40
	f := newFixture(t, asHost)
	r := &relay{}
	f.behindRelay(r)
	f.setState(machine.Starting)
	f.serveApp(echo)
	client := f.client(true)
	var all sync.WaitGroup
	for range crowd {
		all.Go(func() { f.send(client, http.MethodGet, "/", nil) })
	}
	f.awaitMetric(held, crowd)
	Eventually(t, "an edge with several cores has opened a second link for the crowd", func() bool {
		f.send(client, http.MethodGet, "/", nil, "Rouse-Budget", "0s")
		return r.sockets.Load() >= int64(2*min(runtime.GOMAXPROCS(0), 2))
	})
	f.setState(machine.Started)
	all.Wait()
	f.send(client, http.MethodGet, "/", nil)
	r.forgotten.Store(r.sockets.Load())
	resp, text := f.send(client, http.MethodGet, "/", nil)
	Equal(t, "the status, with "+text, resp.StatusCode, http.StatusOK)
	Equal(t, "requests that were sent on dead links", r.swallowed.Load(), 1)
}

func TestAShutdownRefusesARequestThatWaitsForALink(t *testing.T) {
	f := newFixture(t)
	links := listenOnLoopback(t)
	edge := f.behindEdge(links)
	visitor := f.visit(post)
	f.acceptOn(links)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	edge.Shutdown(ended)
	visitor.expectFailure(http.StatusServiceUnavailable, "shutting_down")
}
