//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// twoHops deploys an app, and returns it as an edge with no machines serves it,
// and as its host does.
func twoHops(t *testing.T, s settings) (c *testCluster, far, near *app) {
	c = newCluster(t, "host ams", "edge iad --roles edge")
	far = c.nodes["edge"].deploy("far", s)
	return c, far, far.via(c.nodes["host"])
}

func randomBody(size int) (body []byte, sum string) {
	body = make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(body)
	return body, fmt.Sprintf("%x", sha256.Sum256(body))
}

func TestTwoHopsAreAsTransparentAsOne(t *testing.T) {
	_, a, _ := twoHops(t, settings{})
	const target = "/a%2Fb//c?x=%20;y"
	a.act(client.Stop)
	cold := a.get(target)
	Equal(t, "cold", cold.body, target)
	Equal(t, "Server-Timing fields", len(cold.header.Values("Server-Timing")), 1)
	Equal(t, "woke from", cold.wokeFrom(), "stopped")
	Equal(t, "warm", a.get(target).wokeFrom(), "")

	a.act(client.Suspend)
	socket, upgrade := a.openSocket(a.web, "/ws")
	Equal(t, "the WebSocket woke it from", upgrade.wokeFrom(), "suspended")
	a.wantEcho(socket)
	Check(t, socket.CloseNow())

	for i, size := range []int{2 << 20, 2 << 20, 2 << 20, 25 << 20} {
		body, sum := randomBody(size)
		var reader io.Reader = bytes.NewReader(body)
		var fields []string
		switch i {
		case 1:
			reader = io.MultiReader(reader) // of unknown length, so chunked
		case 2:
			fields = []string{"Expect", "100-continue"}
		}
		a.act(client.Stop)
		Equal(t, "checksum", a.ok(a.request(http.MethodPost, fmt.Sprint("/sum?id=", i), reader, fields...)).body, sum)
	}
	a.wantPosts(4)

	body, _ := randomBody(1 << 20)
	for range Repetitions(5, 50) {
		Equal(t, "the echo is whole", a.request(http.MethodPut, "/echo", bytes.NewReader(body)).body == string(body), true)
	}
}

func TestStreamsAreNotBufferedAcrossRegions(t *testing.T) {
	c, a, near := twoHops(t, settings{})
	c.Network.SetRoundTrip(a.Site, near.Site, 70*time.Millisecond)
	resp, err := a.web.Get(a.url("/events?file=" + a.path("next")))
	Check(t, err)
	defer resp.Body.Close()
	// The app sends the second event only once the first has arrived.
	events := bufio.NewReader(resp.Body)
	first, err := events.ReadString('\n')
	Check(t, err)
	a.raise("next")
	rest, err := io.ReadAll(events)
	Check(t, err)
	Equal(t, "events", first+string(rest), "data: 1\n\ndata: 2\n\n")
}

func TestOneStartForAHerdThroughTwoEdges(t *testing.T) {
	detectRaces(t)
	c, a, near := twoHops(t, settings{})
	second := c.add("second syd --roles edge")
	Check(t, c.Start(t.Context()))
	a.act(client.Stop)
	edges := []*app{a, a.via(second)}
	lower := a.raise("hold")
	var herd sync.WaitGroup
	// The herd's own load can make the host miss heartbeats. POSTs wait that out, where GETs would go looking for another host.
	for i := range 300 {
		herd.Go(func() { a.ok(edges[i%2].post(i)) })
	}
	near.awaitGate("held", 300)
	lower()
	herd.Wait()
	Equal(t, "boots, with the deploy's", len(a.diary.Entries("boot")), 2)
	Eventually(t, "the start is in the log", func() bool { return len(a.events("start")) == 2 }) // with the deploy's
}

func TestPostsAbandonedAtAnEdgeLeaveTheHostsLine(t *testing.T) {
	_, a, near := twoHops(t, settings{service: stops, wake: "idle = '300ms'"})
	a.await(machine.Stopped)
	lower := a.raise("hold")
	var conns []net.Conn
	for i := range 50 {
		conn, err := net.Dial("tcp", a.HTTP)
		Check(t, err)
		body := strings.Repeat("x", []int{4, 300_000}[i%2])
		_, err = fmt.Fprintf(conn, "POST /sum?id=%d HTTP/1.1\r\nHost: far.localhost\r\nContent-Length: %d\r\n\r\n%s", i, len(body), body)
		Check(t, err)
		conns = append(conns, conn)
	}
	near.awaitGate("held", len(conns))
	for _, conn := range conns {
		conn.Close()
	}
	near.awaitGate("held", 0)
	lower()
	a.await(machine.Stopped)
	a.wantPosts(0)
}

func TestAHostsReasonsReachTheVisitor(t *testing.T) {
	_, a, _ := twoHops(t, settings{})
	a.act(client.Stop)
	lower := a.raise("hold")
	var got answer
	Eventually(t, "the host has answered", func() bool { // on a starved server it can miss the heartbeats of so short a budget
		got = a.request(http.MethodGet, "/", nil, "Rouse-Budget", "1s")
		return got.header.Get("Rouse-Error") != "host_unreachable"
	})
	a.refused(got, "app_not_ready", "nothing listens")
	lower()
	a.get("/")
	died := a.request(http.MethodPost, "/exit?id=0&code=1", nil)
	Equal(t, "the error of a POST that kills the app", died.header.Get("Rouse-Error"), "app_no_answer")
	a.wantPosts(1)
	a.act(client.Stop)
	a.raise("crash")
	a.refused(a.request(http.MethodGet, "/", nil), "app_crashed", "exited with code 3")
}

func TestWakesSucceedOverSlowLinks(t *testing.T) {
	c, a, near := twoHops(t, settings{})
	for _, delay := range []time.Duration{70 * time.Millisecond, 150 * time.Millisecond, 300 * time.Millisecond} {
		c.Network.SetRoundTrip(a.Site, near.Site, 2*delay)
		a.awaitSQL(fmt.Sprintf("SELECT round_trip_ms >= %d FROM hosts WHERE name = 'host'", 2*delay.Milliseconds()), "1")
		for _, sleep := range []client.Action{client.Stop, client.Suspend} {
			near.act(sleep)
			Contains(t, a.get("/").wokeFrom(), string(sleep))
			Equal(t, "nodes that the edge counts as down", a.metric(`rouse_gossip_nodes{state="unreachable"}`), 0)
		}
	}
}

func TestRequestsWaitOutARestartOfTheHostsDaemon(t *testing.T) {
	_, a, near := twoHops(t, settings{})
	pid := a.get("/pid").body
	for i, end := range []func(){func() { Check(t, near.Stop()) }, near.Kill} {
		end()
		a.refused(a.request(http.MethodGet, "/", nil, "Rouse-Budget", "300ms"), "host_unreachable", "rouse hosts")
		held := background(func() answer { return a.post(i) })
		Check(t, near.Start())
		a.ok(held())
		Equal(t, "the machine's process", a.get("/pid").body, pid)
	}
	a.wantPosts(2)
}
