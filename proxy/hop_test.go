package proxy

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
	"rouse/proxy/internal/link"
	"rouse/proxy/internal/message"
	"rouse/wakeup"
)

var clusterKey = peer.NewKey()

func noWitness(context.Context, string) (cluster.Reachability, peer.Target) {
	return cluster.NotTried, peer.Target{}
}

func asHost(o *Options) {
	o.Name = "host"
	o.Key = clusterKey
}

// behindEdge puts an edge before a host that listens on links, and has visit go
// there. If links is nil, the fixture's proxy is that host. The edge does not monitor
// the host, so each link is a request's, however slowly the test runs.
func (f *fixture) behindEdge(links *net.TCPListener) *Proxy {
	if links == nil {
		links = listenOnLoopback(f.t)
		f.proxy.ServeEdges(links)
	}
	logger := slog.New(slog.DiscardHandler)
	edge := New(Options{
		Domain: "test", Records: openRecords{}, HeadTimeout: Patience, SilenceTimeout: Patience, MaxConnections: 1000,
		Name: "edge", Region: "near", Key: clusterKey, Witnesses: noWitness, Logger: logger, Metrics: prometheus.NewRegistry(),
		OnAccess: f.proxy.opts.OnAccess, Secret: f.proxy.opts.Secret,
	})
	unmonitored := func(host *wakeup.Peer) {
		links := link.NewHost(&edge.linkOptions, host)
		edge.hosts.Store(host, links)
		f.t.Cleanup(links.Close)
	}
	router := wakeup.NewRouter(wakeup.RouterOptions{Name: "edge", OnRoute: edge.SetRoute, OnPeer: unmonitored, Logger: logger})
	addr := links.Addr().(*net.TCPAddr).AddrPort()
	base := netip.AddrPortFrom(addr.Addr(), addr.Port()-uint16(peer.RequestPort))
	router.SetPeers([]cluster.Member{{Node: cluster.Node{Name: "host", Region: "far", Host: true, Addr: base}, Alive: true}})
	router.SetMachines("app", []cluster.Listing{{Spec: f.spec, Host: "host", Condition: machine.Condition{State: machine.Started, Ready: true}}})
	front := listenOnLoopback(f.t)
	edge.Serve(front)
	f.addr = front.Addr().String()
	f.t.Cleanup(func() {
		edge.Shutdown(f.t.Context())
		router.Close()
	})
	return edge
}

// onEveryWay runs a test on one node, and through an edge with each kind of link to the host.
func onEveryWay(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("one node", func(t *testing.T) { test(t, newFixture(t)) })
	t.Run("multiplexed link", func(t *testing.T) {
		f := newFixture(t, asHost)
		f.behindEdge(nil)
		test(t, f)
	})
	t.Run("serial link", func(t *testing.T) {
		f := newFixture(t, asHost)
		f.behindRelay(&relay{serialOnly: true})
		test(t, f)
	})
}

// acceptLink plays a host of release 1.0.0, which closes a link of any other version.
func (f *fixture) acceptLink(links *net.TCPListener) *side {
	f.t.Helper()
	for {
		link := f.acceptOn(links)
		version, err := link.in.Peek(1)
		Check(f.t, err)
		if peer.LinkVersion(version[0]) != peer.SerialLink {
			link.conn.Close()
			continue
		}
		_, err = clusterKey.Welcome(struct {
			io.Reader
			io.Writer
		}{link.in, link.conn}, "host")
		Check(f.t, err)
		return link
	}
}

func TestNeitherAVisitorNorAnAppCanPoseAsANode(t *testing.T) {
	f := newFixture(t, asHost)
	f.behindEdge(nil)
	visitor := f.visit("POST / HTTP/1.1\nHost: app.test\nRouse-Hop: other 0 0 0 0 0\nX-Forwarded-For: 10.0.0.1\nContent-Length: 2\n\nhi")
	app := f.accept().expect("POST / HTTP/1.1\nHost: app.test\nContent-Length: 2\n" + forwardedFields + "hi")
	app.send("HTTP/1.1 199 Hop\nRouse-Hop: held\n\n")
	app.send("HTTP/1.1 503 Refused\nRouse-Hop: refused code=app_busy&standing=31\nRouse-Error: app_busy\nContent-Length: 2\n\nno")
	visitor.expect("HTTP/1.1 199 Hop\n\nHTTP/1.1 503 Refused\nContent-Length: 2\n\nno")

	// The link and the app's connection both serve again, and the POST is not resent.
	f.awaitMetric(inFlight, 0)
	visitor.send(get)
	app.expect("GET / HTTP/1.1\nHost: app.test\n" + forwardedFields).send(ok)
	visitor.expect(ok)
	f.awaitMetric("rouse_proxy_connections", 2) // the lanes of one link
}

func TestAHostServesOnlyThoseWhoProveTheKey(t *testing.T) {
	f := newFixture(t, asHost)
	links := listenOnLoopback(t)
	f.proxy.ServeEdges(links)
	const request = "GET / HTTP/1.1\nHost: app.test\nRouse-Hop: app 0 0 1000000000 1000000000 0 80\n\n"
	f.newSide(net.Dial("tcp", links.Addr().String())).send(request).expectEnd()

	stranger := f.newSide(net.Dial("tcp", links.Addr().String()))
	ErrorContains(t, peer.NewKey().Greet(stranger.conn, "host", peer.SerialLink), "another cluster key")
	stranger.send(request).expectEnd()
	f.wantNoMoreConnections()
}

func TestAfterALostHostOnlySafeRequestsAreSentAgain(t *testing.T) {
	f := newFixture(t)
	links := listenOnLoopback(t)
	f.behindEdge(links)
	visitor := f.visit(post)
	f.acceptLink(links).skipHead().expect("hi").conn.Close()
	visitor.expectFailure(http.StatusBadGateway, "host_lost")

	visitor.send(get)
	f.acceptLink(links).skipHead().send("HTTP/1.1 199 Hop\nRouse-Hop: held\n\n").conn.Close()
	f.acceptLink(links).skipHead().send(ok)
	visitor.expect(ok)
}

// TestMain finds whatever the monitor leaves running after the edge's shutdown.
func TestTheMonitorDialsAHostThatAnswersNoHeartbeat(t *testing.T) {
	f := newFixture(t)
	links := listenOnLoopback(t)
	edge := f.behindEdge(links)
	var host *wakeup.Peer
	for known := range edge.hosts.Range {
		host = known.(*wakeup.Peer)
	}
	edge.hosts.Clear()
	edge.linksTo(host)
	f.acceptOn(links)
	Eventually(t, "a host that never greets is lost", host.Lost)
}

func TestARefusedBodyIsSentAgainWhateverMemoryIsLeft(t *testing.T) {
	for name, budget := range map[string]int64{"plenty": maxBodyBytes, "none": 0} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			links := listenOnLoopback(t)
			edge := f.behindEdge(links)
			edge.mu.Lock() // orders this before the visitor's goroutine
			bodies := message.NewMemoryBudget(budget)
			edge.routeOf("app").bodies = bodies
			edge.mu.Unlock()
			body := strings.Repeat("0123456789", 5000)
			visitor := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 50000\n\n" + body + get)
			first := f.acceptLink(links).skipHead().expect(body[:1000])
			if budget > 0 {
				first.expect(body[1000:]) // it does not wait to be admitted
			}
			_, err := first.conn.Write(link.ShutdownRefusal())
			Check(t, err)

			second := f.acceptLink(links).skipHead().send("HTTP/1.1 199 Hop\nRouse-Hop: admitted\n\n").expect(body).send(ok)
			visitor.expect(ok)
			second.expect("GET /").skipHead().send(ok)
			visitor.expect(ok)
			Equal(t, "the memory in use afterwards", bodies.Used(), 0)
		})
	}
}

func TestAShutdownRefusesWhatCrossesItsClose(t *testing.T) {
	f := newFixture(t, asHost)
	links := listenOnLoopback(t)
	f.proxy.ServeEdges(links)
	link := f.newSide(net.Dial("tcp", links.Addr().String()))
	Check(t, clusterKey.Greet(link.conn, "host", peer.SerialLink))
	Contains(t, link.send("GET / HTTP/1.1\nHost: x\nRouse-Hop: gone 0 0 1 1 0 80\n\n").head(), "refused code=no_machine")
	Equal(t, "the shutdown is clean", f.shutdown(t.Context()), true)
	Contains(t, link.head(), "refused code=host_unreachable")
}

func TestARequestThatComesBeforeAShutdownHasWrittenItsRefusalIsRefused(t *testing.T) {
	const request = "GET / HTTP/1.1\nHost: x\nRouse-Hop: gone 0 0 1 1 0 80\n\n"
	f := newFixture(t, asHost)
	links := listenOnLoopback(t)
	f.proxy.ServeEdges(links)
	link := f.newSide(net.Dial("tcp", links.Addr().String()))
	Check(t, clusterKey.Greet(link.conn, "host", peer.SerialLink))
	Contains(t, link.send(request).head(), "refused code=no_machine")
	d := f.proxy.allDownstreams()[0]
	Eventually(t, "the idle link is marked as closed", func() bool {
		phase := d.phase.Load()
		return phase%2 == 0 && d.phase.CompareAndSwap(phase, closedPhase)
	})
	Contains(t, link.send(request).head(), "refused code=host_unreachable")
}
