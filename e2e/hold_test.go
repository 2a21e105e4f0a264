//go:build linux

package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestAnAppThatBindsLateAlwaysAnswersItsFirstRequest(t *testing.T) {
	a := newNode(t).deploy("late", settings{env: "BIND_DELAY = '70ms'", service: stops, wake: "idle = '10ms'"})
	for range Repetitions(10, 50) {
		a.await(machine.Stopped)
		Equal(t, "woke from", a.get("/").wokeFrom(), "stopped")
	}
}

func TestAnOpenPortIsNotReadiness(t *testing.T) {
	a := newNode(t).deploy("warming", settings{
		env: "UNREADY_FOR = '500ms'", service: "[[http_service.checks]]\npath = '/health'\ninterval = '1h'",
	})
	a.act(client.Stop)
	a.get("/")

	a.act(client.Stop)
	lower := a.raise("sick")
	Eventually(t, "the refusal quotes the check", func() bool {
		got := a.request(http.MethodGet, "/", nil, "Rouse-Budget", "50ms")
		Equal(t, "status", got.status, http.StatusServiceUnavailable)
		return strings.Contains(got.body, "GET /health answered 502")
	})
	lower()
	a.get("/")
}

// How soon after readiness the reply comes is in the wake benchmark. Here, the
// checks' long interval and timeout must not be what a request waits for.
func TestReadinessIsSeenWhateverTheCheckInterval(t *testing.T) {
	n := newNode(t)
	for _, delay := range []string{"50ms", "300ms", "1100ms"} {
		a := n.deploy("after-"+delay, settings{
			env: "BIND_DELAY = '" + delay + "'", service: "[[http_service.checks]]\ninterval = '1h'\ntimeout = '1h'",
		})
		a.act(client.Stop)
		Equal(t, "woke from", a.get("/").wokeFrom(), "stopped")
	}
}

func TestAHerdCausesOneStart(t *testing.T) {
	detectRaces(t)
	a := newNode(t).deploy("herd", settings{})
	a.act(client.Stop)
	lower := a.raise("hold")
	var herd sync.WaitGroup
	for range 300 {
		herd.Go(func() { a.get("/") })
	}
	a.awaitGate("held", 300)
	lower()
	herd.Wait()
	Eventually(t, "the start is in the log", func() bool { return len(a.events("start")) > 1 })
	Equal(t, "starts in the log, with the deploy's", len(a.events("start")), 2)
	Equal(t, "boots, with the deploy's", len(a.diary.Entries("boot")), 2)
}

func TestAnAppThatExitsOnBootIsReportedUntilItIsFixed(t *testing.T) {
	a := newNode(t).deploy("broken", settings{})
	a.act(client.Stop)
	fix := a.raise("crash")
	a.refused(a.request(http.MethodGet, "/", nil), "app_crashed", "exited with code 3", "rouse logs --app broken")
	Contains(t, a.rouse("logs", "--app", "broken"), "crashing as told")

	// Requests do not shorten the back-off, which doubles from 100 ms.
	began := time.Now()
	before := len(a.diary.Entries("boot"))
	for range 50 {
		a.request(http.MethodGet, "/", nil, "Rouse-Budget", "5ms")
	}
	if boots := len(a.diary.Entries("boot")) - before; boots > 1+int(time.Since(began)/(400*time.Millisecond)) {
		t.Errorf("%d boots in %s", boots, time.Since(began))
	}
	fix()
	// A boot that has already seen the fault has to be over first.
	Eventually(t, "no boot is under way", func() bool {
		m := a.machine()
		return m.State == machine.Restarting || len(m.Checks) > 0 && m.Checks[0].Status == machine.CheckPassing
	})
	a.get("/")
}

func TestAnAppThatNeverListensIsExplained(t *testing.T) {
	a := newNode(t).deploy("deaf", settings{wake: "budget = '300ms'"})
	a.raise("hold")
	a.act(client.Restart)
	Eventually(t, "status explains", func() bool { return strings.Contains(a.rouse("status", "deaf"), "nothing listens on port") })
	a.refused(a.request(http.MethodGet, "/", nil), "app_not_ready", "300ms", "nothing listens on port", "$PORT")
}

func TestTheHoldQueueIsBounded(t *testing.T) {
	detectRaces(t)
	n := newNode(t)
	slow := n.deploy("slow", settings{wake: "max_held = 100\nbudget = '2m'"})
	other := n.deploy("other", settings{})
	slow.act(client.Stop)
	lower := slow.raise("hold")
	var served, refused atomic.Int64
	var crowd sync.WaitGroup
	for range 1000 {
		crowd.Go(func() {
			if got := slow.request(http.MethodGet, "/", nil); got.status == http.StatusOK {
				served.Add(1)
			} else {
				slow.refused(got, "too_many_held", "max_held")
				refused.Add(1)
			}
		})
	}
	Eventually(t, "900 are refused while the app is still booting", func() bool { return refused.Load() == 900 })
	Equal(t, "the other app's wait", other.get("/").wokeFrom(), "")
	lower()
	crowd.Wait()
	Equal(t, "served", served.Load(), 100)
}

func TestAbandonedPostsNeverReachTheApp(t *testing.T) {
	detectRaces(t)
	a := newNode(t).deploy("left", settings{service: stops, wake: "idle = '100ms'"})
	a.await(machine.Stopped)
	lower := a.raise("hold")
	conns := make([]net.Conn, 200)
	for i := range conns {
		var err error
		conns[i], err = net.Dial("tcp", a.HTTP)
		Check(t, err)
		fmt.Fprintf(conns[i], "POST /?id=%d HTTP/1.1\r\nHost: left.localhost\r\nContent-Length: 2\r\n\r\nhi", i)
	}
	a.awaitGate("held", 200)
	for _, conn := range conns {
		conn.Close()
	}
	a.awaitGate("held", 0)
	lower()
	a.await(machine.Stopped)
	Equal(t, "boots", len(a.diary.Entries("boot")), 2)
	a.wantPosts(0)
}

func TestALargePostWakesTheAppAndArrivesWhole(t *testing.T) {
	a := newNode(t).deploy("upload", settings{})
	body := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	for id, form := range []struct {
		body   io.Reader
		fields []string
	}{
		{bytes.NewReader(body), nil},
		{io.MultiReader(bytes.NewReader(body)), nil}, // of unknown length, so chunked
		{bytes.NewReader(body), []string{"Expect", "100-continue"}},
	} {
		a.act(client.Stop)
		got := a.ok(a.request(http.MethodPost, fmt.Sprint("/sum?id=", id), form.body, form.fields...))
		Equal(t, "checksum", got.body, fmt.Sprintf("%x", sha256.Sum256(body)))
		Equal(t, "woke from", got.wokeFrom(), "stopped")
	}
	a.wantPosts(3)
}

func TestAWakeAfterEveryTimeoutHasPassed(t *testing.T) {
	a := newNode(t, "--silence-timeout", "2s").deploy("dormant", settings{env: "KEEP_ALIVE = '1s'", service: suspends, wake: "idle = '50ms'"})
	a.get("/count")
	a.await(machine.Suspended)
	time.Sleep(5 * time.Second) // the point of the test: longer than pooled connections live
	got := a.ok(a.request(http.MethodPost, "/count", nil))
	Equal(t, "count", got.body, "2")
	Equal(t, "woke from", got.wokeFrom(), "suspended")
}

func TestLimitsAcrossMachines(t *testing.T) {
	a := newNode(t).deploy("trio", settings{service: "concurrency = { soft_limit = 1, hard_limit = 1 }"})
	a.rouse("machine", "clone", a.machine().ID)
	a.rouse("machine", "clone", a.machine().ID)
	third := a.machines()[2].ID
	a.rouse("machine", "stop", third)

	slow := func() answer { return a.get("/until?file=" + a.path("go")) }
	awaitWaiting := func(n int) {
		Eventually(t, "the requests are in the app", func() bool { return len(a.diary.Entries("waiting")) == n })
	}
	answers := []func() answer{background(slow), background(slow)}
	awaitWaiting(2)
	Equal(t, "the third machine, beside two requests", a.machines()[2].State, machine.Stopped)

	answers = append(answers, background(slow))
	awaitWaiting(3)
	Equal(t, "the third request's machine", a.diary.Entries("waiting")[2], third)
	a.refused(a.request(http.MethodGet, "/", nil, "Rouse-Budget", "20ms"), "app_busy", "hard_limit")
	a.raise("go")
	for _, wait := range answers {
		wait()
	}
}

func TestAutoStartOff(t *testing.T) {
	a := newNode(t).deploy("manual", settings{service: "auto_start_machines = false"})
	a.get("/")
	a.act(client.Stop)
	a.refused(a.request(http.MethodGet, "/", nil), "autostart_off", "rouse machine start "+a.machine().ID)
	a.rouse("machine", "start", a.machine().ID)
	a.get("/")
}
