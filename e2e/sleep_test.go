//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// sweep calls send n times, with gaps that grow from shortest to longest.
func sweep(n int, shortest, longest time.Duration, send func(i int)) {
	for i := range n {
		time.Sleep(shortest + (longest-shortest)*time.Duration(i)/time.Duration(n))
		send(i)
	}
}

func TestRequestsThatLandDuringAStopAreServedOnce(t *testing.T) {
	detectRaces(t)
	a := newNode(t).deploy("racing", settings{env: "EXIT_DELAY = '30ms'", service: stops, wake: "idle = '20ms'"})
	sweep(200, 15*time.Millisecond, 60*time.Millisecond, func(i int) { a.ok(a.post(i)) })
	a.wantPosts(200)
	if boots := len(a.diary.Entries("boot")); boots < 10 {
		t.Errorf("only %d boots: the requests did not race with stops", boots)
	}
}

func TestRequestsThatLandDuringASuspendFindMemoryIntact(t *testing.T) {
	detectRaces(t)
	a := newNode(t).deploy("racing", settings{service: suspends, wake: "idle = '20ms'"})
	wakes := 0
	sweep(200, 15*time.Millisecond, 45*time.Millisecond, func(i int) {
		got := a.ok(a.request(http.MethodPost, "/count", nil))
		Equal(t, "count", got.body, fmt.Sprint(i+1))
		if got.wokeFrom() == "suspended" {
			wakes++
		}
	})
	if wakes < 10 {
		t.Errorf("only %d wakes: the requests did not race with suspends", wakes)
	}
}

func (a *app) openSocket(web *http.Client, path string) (*websocket.Conn, answer) {
	a.t.Helper()
	conn, resp, err := websocket.Dial(a.t.Context(), a.url(path), &websocket.DialOptions{HTTPClient: web}) //nolint:bodyclose // conn owns it
	Check(a.t, err)
	a.t.Cleanup(func() { _ = conn.CloseNow() })
	return conn, answer{resp.StatusCode, resp.Header, ""}
}

func (a *app) wantEcho(conn *websocket.Conn) {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), Patience)
	defer cancel()
	message := strings.Repeat("echo ", 5000)
	Check(a.t, conn.Write(ctx, websocket.MessageText, []byte(message)))
	_, echoed, err := conn.Read(ctx)
	Check(a.t, err)
	Equal(a.t, "the echo matches", string(echoed) == message, true)
}

func TestNoSleepUnderAResponseOrAStream(t *testing.T) {
	const idle = 200 * time.Millisecond
	a := newNode(t).deploy("busy", settings{service: stops, wake: "idle = '200ms'"})
	for path, want := range map[string]string{"/drip?for=1s": "..........", "/silent?for=1s": "done"} {
		a.await(machine.Stopped)
		response := background(func() answer { return a.get(path) })
		a.awaitGate("in_flight", 1)
		time.Sleep(2 * idle)
		if state := a.machine().State; state != machine.Started && a.metric(`rouse_gate_in_flight_requests{app="busy"}`) == 1 {
			t.Errorf("the machine is %s under %s", state, path)
		}
		Equal(t, path, response().body, want)
	}
	a.await(machine.Stopped)
	socket, upgrade := a.openSocket(a.web, "/ws")
	Equal(t, "the WebSocket woke it from", upgrade.wokeFrom(), "stopped")
	time.Sleep(5 * idle)
	a.wantEcho(socket)

	closed := time.Now()
	Check(t, socket.Close(websocket.StatusNormalClosure, ""))
	a.await(machine.Stopped)
	if after := a.machine().UpdatedAt.Sub(closed); after < idle {
		t.Errorf("it slept %s after the last stream ended, which is less than idle", after)
	}
}

func TestChecksAreNotTraffic(t *testing.T) {
	n := newNode(t)
	for state, how := range map[machine.State]string{machine.Stopped: stops, machine.Suspended: suspends} {
		a := n.deploy(string(state), settings{service: how + "[[http_service.checks]]\npath = '/health'\ninterval = '20ms'", wake: "idle = '1s'"})
		a.await(state)
		checks := len(a.diary.Entries("check"))
		if checks < 3 {
			t.Errorf("only %d checks ran", checks)
		}
		time.Sleep(300 * time.Millisecond) // many intervals
		Equal(t, "checks since it slept", len(a.diary.Entries("check"))-checks, 0)
		Equal(t, "check result", a.machine().Checks[0].Status, machine.CheckPassing)
		Contains(t, a.rouse("status", a.name), string(state), "sleeping")
	}
}

func TestAMachineThatFailsItsCheckGetsNoRequests(t *testing.T) {
	a := newNode(t).deploy("ailing", settings{service: "[[http_service.checks]]\npath = '/health'\ninterval = '20ms'"})
	lower := a.raise("sick")
	Eventually(t, "the check fails", func() bool { return a.machine().Checks[0].Status == machine.CheckCritical })
	held := background(func() answer { return a.get("/") })
	a.awaitGate("held", 1)
	lower()
	held()
}

// freezable is a connection that can stop passing bytes without closing.
type freezable struct {
	net.Conn
	frozen *atomic.Bool
}

func (f freezable) Write(p []byte) (int, error) {
	if f.frozen.Load() {
		return len(p), nil
	}
	return f.Conn.Write(p)
}

func TestAVanishedClientDoesNotKeepItsAppAwake(t *testing.T) {
	a := newNode(t, "--silence-timeout", "1h").deploy("chat", settings{
		service: suspends + "http_options.idle_timeout = 2", wake: "idle = '100ms'",
	})
	conn, err := net.Dial("tcp", a.HTTP)
	Check(t, err)
	var frozen atomic.Bool
	socket, _ := a.openSocket(&http.Client{Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return freezable{conn, &frozen}, nil },
	}}, "/ws")
	a.wantEcho(socket)
	frozen.Store(true)
	a.await(machine.Suspended)
	Check(t, conn.SetReadDeadline(time.Now().Add(Patience)))
	_, err = conn.Read(make([]byte, 1))
	Equal(t, "the connection's end", err, io.EOF)
}

func TestStopAfterEndsASuspendedMachine(t *testing.T) {
	a := newNode(t).deploy("tiered", settings{service: suspends, wake: "idle = '50ms'\nstop_after = '200ms'"})
	a.await(machine.Stopped)
	Equal(t, "suspends", len(a.events("suspend")), 1)
	Equal(t, "woke from", a.get("/").wokeFrom(), "stopped")
}

func TestTheMinimumStaysAwake(t *testing.T) {
	a := newNode(t).deploy("floor", settings{service: stops + "min_machines_running = 2", wake: "idle = '50ms'"})
	a.rouse("machine", "clone", a.machine().ID)
	started := func() (n int) {
		for _, m := range a.machines() {
			if m.State == machine.Started {
				n++
			}
		}
		return n
	}
	Eventually(t, "one of three sleeps", func() bool { return started() == 2 })
	time.Sleep(500 * time.Millisecond) // many times idle
	Equal(t, "started", started(), 2)
}

func TestAStopLetsRequestsFinishFirst(t *testing.T) {
	a := newNode(t).deploy("draining", settings{top: "kill_timeout = '1m'"})
	inFlight := background(func() answer { return a.get("/until?file=" + a.path("go")) })
	a.awaitGate("in_flight", 1)
	id := a.machine().ID
	stopped := make(chan error, 1)
	go func() { stopped <- a.Client.Act(t.Context(), a.name, id, client.Stop) }()
	Eventually(t, "the stop has begun", func() bool { return a.machine().State == machine.Stopping })
	Equal(t, "signals so far", len(a.diary.Entries("signal")), 0)
	a.raise("go")
	inFlight()
	Check(t, <-stopped)
}
