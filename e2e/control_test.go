//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestRulesNeitherWakeAnAppNorKeepItAwake(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "host ams")
	a := c.nodes["edge"].deploy("watched", settings{service: suspends, wake: `idle = '300ms'
rules = [
  { path = '/health', method = ['GET', 'HEAD'], body = 'resting' },
  { user_agent = 'EvilBot', status = 403, always = true },
  { path = '*.php', status = 404 },
]`})
	byRule := func(got answer, status int) {
		t.Helper()
		Equal(t, "the answer", fmt.Sprint(got.status, got.header.Get("Rouse-Answer")), fmt.Sprint(status, "rule"))
	}
	for _, a := range []*app{a, a.via(c.nodes["host"])} {
		// The monitor never pauses, and hears from the app until that sleeps.
		_, finish := a.occupy(a.boots() + len(a.diary.Entries("waiting")))
		Eventually(t, "the app answers, once gossip says that it is awake", func() bool { return a.get("/health").machine() == a.machine().ID })
		byRule(a.request(http.MethodGet, "/", nil, "User-Agent", "Mozilla/5.0 (evilbot/2)"), 403)
		finish()
		Eventually(t, "it sleeps under the monitor", func() bool { return a.get("/health").body == "resting" && a.machine().State == machine.Suspended })

		starts := len(a.events("start"))
		byRule(a.request(http.MethodHead, "/health?probe=1", nil), 200)
		byRule(a.request(http.MethodPost, "/wp/login.php", strings.NewReader("user=admin")), 404)
		Equal(t, "starts", len(a.events("start")), starts)
		Equal(t, "another method wakes it", a.ok(a.request(http.MethodPost, "/health", nil)).wokeFrom(), "suspended")
	}
}

func TestARuleDoesNotHideAnOutageFromAMonitor(t *testing.T) {
	a := newNode(t).deploy("watched", settings{service: stops, wake: "rules = [{ path = '/health' }]"})
	a.act(client.Stop)
	a.get("/health")
	a.raise("crash")
	a.request(http.MethodGet, "/", nil, "Rouse-Budget", "200ms")
	Eventually(t, "the monitor hears of it", func() bool { return a.request(http.MethodGet, "/health", nil).status == http.StatusServiceUnavailable })
}

func TestOnlyNavigationsGetTheWaitingPage(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "host ams")
	a := c.nodes["edge"].deploy("slow", settings{wake: "waiting_page = '50ms'"})
	navigation := []string{"Sec-Fetch-Mode", "navigate", "Accept", "text/html"}
	for _, a := range []*app{a, a.via(c.nodes["host"])} {
		a.act(client.Stop)
		lower := a.raise("hold")
		page := a.request(http.MethodGet, "/", nil, navigation...)
		a.refused(page, "waking", "<html", "slow")
		Contains(t, page.header.Get("Cache-Control"), "no-store")

		held := []func() answer{
			background(func() answer {
				return a.request(http.MethodGet, "/api", nil, "Sec-Fetch-Mode", "cors", "Accept", "text/html")
			}),
			background(func() answer { return a.request(http.MethodGet, "/curl", nil, "Accept", "text/html") }),
			background(func() answer { return a.request(http.MethodPost, "/form", strings.NewReader("a=b"), navigation...) }),
		}
		a.via(c.nodes["host"]).awaitGate("held", len(held))
		a.refused(a.request(http.MethodGet, "/", nil, navigation...), "waking") // so the others have waited as long
		lower()
		for _, wait := range held {
			a.ok(wait())
		}
		a.ok(a.request(http.MethodGet, "/", nil, navigation...))
	}
}

// tellHost has the machine call its host's endpoint, and returns the status and the body.
func (a *app) tellHost(method, path string) string {
	a.t.Helper()
	return a.get("/private?" + url.Values{"method": {method}, "url": {"http://" + machine.SelfName + path}}.Encode()).body
}

func TestAMachineHoldsItselfAwake(t *testing.T) {
	n := newNode(t)
	idle := settings{service: suspends, wake: "idle = '100ms'"}
	a := n.deploy("busy", idle)
	clock := n.deploy("clock", idle)
	outlastIdleTime := func() {
		for range 2 {
			clock.get("/")
			clock.await(machine.Suspended)
		}
	}
	Contains(t, a.tellHost("POST", "/awake/export?ttl=1h"), "200 OK", "expires_at")
	Contains(t, a.tellHost("POST", "/awake?ttl=soon"), "400", "ttl=90s")
	Contains(t, a.tellHost("POST", "/sleep"), "409", "end that first")
	a.restartNode(func() {})
	outlastIdleTime()
	Equal(t, "its state", a.machine().State, machine.Started)
	Contains(t, a.tellHost("DELETE", "/awake/export"), "200 OK")
	a.await(machine.Suspended)

	began := time.Now()
	Contains(t, a.tellHost("POST", "/awake?ttl=700ms"), "200 OK")
	a.await(machine.Suspended)
	Equal(t, "it slept only when the hold had expired", time.Since(began) >= 700*time.Millisecond, true)
	Equal(t, "a visitor's try", read(n.web.Post("http://"+machine.SelfName+"/sleep", "", nil)).status, http.StatusNotFound)
}

func TestAMachineAsksToSleep(t *testing.T) {
	n := newNode(t)
	a := n.deploy("done", settings{service: stops, wake: "idle = '1h'"})
	Contains(t, a.tellHost("POST", "/sleep"), "200 OK")
	a.await(machine.Stopped)
	Equal(t, "the next request woke it from", a.get("/").wokeFrom(), "stopped")
	Contains(t, n.deploy("sleepless", settings{}).tellHost("POST", "/sleep"), "409", "auto_stop_machines")
}

func TestWarmHoursWakeAnAppAndThenLetItSleep(t *testing.T) {
	a := newNode(t).deploy("office", settings{service: suspends, wake: "idle = '50ms'"})
	zone, err := time.LoadLocation("Asia/Kolkata")
	Check(t, err)
	opens := time.Now().In(zone).Add(3 * time.Second).Truncate(time.Second)
	closes := opens.Add(2 * time.Second)
	a.configure(settings{service: suspends, wake: fmt.Sprintf("idle = '50ms'\nwarm = [{ from = %q, to = %q, timezone = 'Asia/Kolkata' }]",
		opens.Format(time.TimeOnly), closes.Format(time.TimeOnly))})
	a.rouse("deploy", a.dir)
	Eventually(t, "it sleeps, and that began after the hours", func() bool {
		sleeps := a.events("suspend")
		return len(sleeps) > 0 && !time.UnixMilli(sleeps[0].Timestamp).Before(closes) && a.machine().State == machine.Suspended
	})
}

func TestAppsWakeTogether(t *testing.T) {
	c := newCluster(t, "one ams", "two ams")
	n := c.nodes["one"]
	db := n.deploy("db", settings{wake: on("two") + "public = false\nallow_from = ['web']"})
	other := n.deploy("other", settings{wake: "public = false"})
	web := n.deploy("web", settings{wake: on("one") + "wake_with = ['other', 'db', 'missing']"})
	for _, a := range []*app{db, other, web} {
		a.act(client.Stop)
		a.awaitStates("stopped")
	}
	lower := web.raise("hold")
	visit := background(func() answer { return web.get("/") })
	db.await(machine.Started) // while web is not ready
	lower()
	visit()
	Equal(t, "an app that does not allow it", other.machine().State, machine.Stopped)
	Eventually(t, "the wakes name their causes", func() bool {
		wakes := n.rouse("wakes")
		return strings.Contains(wakes, "it wakes with web") && strings.Contains(wakes, "GET / Go-http-client")
	})
}
