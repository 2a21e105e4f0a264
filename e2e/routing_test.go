//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestNoRequestQueuesOrWakesBesideAnIdleMachine(t *testing.T) {
	c := newCluster(t, "e1 ams --roles edge", "e2 ams --roles edge", "h1 ams", "h2 ams", "h3 ams")
	a := c.nodes["e1"].deploy("single", settings{service: limits(1, 1)})
	asleep := a.scale(3)[2]
	a.actOn(asleep, client.Stop)
	a.awaitStates("started started stopped")
	b := a.via(c.nodes["e2"])

	first, finishFirst := a.occupy(1)
	second, finishSecond := b.occupy(2)
	if first == second || first == asleep.ID || second == asleep.ID {
		t.Errorf("the requests went to %s and %s, and %s was asleep", first, second, asleep.ID)
	}
	Equal(t, "boots", len(a.diary.Entries("boot")), 3)
	third, finishThird := a.occupy(3)
	Equal(t, "a third request's machine", third, asleep.ID)

	// With all at their limit, a request takes whichever is free first.
	fourth := background(func() answer { return b.get("/") })
	finishSecond()
	Equal(t, "a fourth request's machine", fourth().machine(), second)
	finishFirst()
	finishThird()
}

func TestAnEdgeThatHearsNothingRoutesAroundAKilledHost(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "h1 ams", "h2 ams")
	a := c.nodes["edge"].deploy("lost", settings{})
	a.scale(2)
	a.awaitStates("started started")
	used := a.get("/").machine()
	victim := a.machineOn("h1")
	survivor := a.machineOn("h2")
	if used != victim.ID {
		victim, survivor = survivor, victim
	}
	there := a.via(c.nodes[survivor.Host])

	resume := c.pauseUpdates("edge")
	c.nodes[victim.Host].Kill()
	there.actOn(survivor, client.Stop)
	for i := range 20 {
		Equal(t, "the machine", a.ok(a.request(http.MethodGet, "/", nil, "Rouse-Budget", "10s")).machine(), survivor.ID)
		a.ok(a.post(i))
	}
	a.wantPosts(20)

	there.actOn(survivor, client.Suspend)
	resume()
	a.awaitSQL("SELECT state FROM machines WHERE id = '"+survivor.ID+"'", "suspended")
	a.awaitSQL("SELECT name FROM hosts WHERE NOT alive", victim.Host)
	Contains(t, a.rouse("status"), "its host cannot be reached")
	ErrorContains(t, a.Client.DeleteApp(t.Context(), a.name), "a host that is down", victim.Host)
}

func TestRequestsOnASilentHostAreGivenUp(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge --silence-timeout 10m", "near ams", "far iad")
	a := c.nodes["edge"].deploy("silent", settings{top: inAms})
	a.scale(1, "--region", "iad")
	survivor := a.machineOn("far")
	_, finish := a.occupy(1)
	a.get("/") // with the first request's link in use, this leaves one open
	defer c.isolate("near")()
	lost := a.post(0)
	Equal(t, "the POST's error", lost.header.Get("Rouse-Error"), "host_lost")
	Eventually(t, "the GET has gone elsewhere", func() bool { return len(a.diary.Entries("waiting")) == 2 })
	Equal(t, "its machine", a.diary.Entries("waiting")[1], survivor.ID)
	finish()
}

func TestARefusedPostGoesElsewhereWhole(t *testing.T) {
	c := newCluster(t, "near ams", "edge ams --roles edge", "far iad")
	near := c.nodes["near"].deploy("moved", settings{top: inAms, service: "auto_start_machines = false"})
	near.scale(1, "--region", "iad")
	near.awaitStates("started started")
	a := near.via(c.nodes["edge"])
	survivor := near.machineOn("far")
	defer c.pauseUpdates("edge")()
	Check(t, near.Client.DestroyMachine(t.Context(), a.name, near.machineOn("near").ID, true))

	// The last two are larger than the copy that an edge keeps.
	for i, size := range []int{100, 5 << 20, 5 << 20, 24 << 20, 24 << 20} {
		time.Sleep(300 * time.Millisecond) // for the edge to forget the last refusal
		body, sum := randomBody(size)
		var reader io.Reader = bytes.NewReader(body)
		if i%2 == 0 {
			reader = io.MultiReader(reader)
		}
		got := a.ok(a.request(http.MethodPost, fmt.Sprint("/sum?id=", i), reader))
		Equal(t, "checksum and machine", got.body+got.machine(), sum+survivor.ID)
	}
	a.wantPosts(5)
	if refusals := a.metric("rouse_proxy_refusals_total"); refusals == 0 {
		t.Error("the stale view sent no request to the wrong host, so nothing was tested")
	}
}

func TestTheNearestRegionServesUnlessItsWakeIsTooSlow(t *testing.T) {
	c := newCluster(t, "near ams", "mid iad", "far syd")
	c.Network.SetRoundTrip(c.nodes["near"].Site, c.nodes["mid"].Site, 40*time.Millisecond)
	c.Network.SetRoundTrip(c.nodes["near"].Site, c.nodes["far"].Site, 160*time.Millisecond)
	a := c.nodes["near"].deploy("slow", settings{top: inAms, wake: "patience = '20s'"})
	a.scale(1, "--region", "iad,syd")
	a.awaitSQL("SELECT name FROM hosts WHERE round_trip_ms > 30 ORDER BY round_trip_ms", "mid far")
	near := a.machineOn("near")
	mid := a.machineOn("mid")
	a.actOn(near, client.Stop)
	Equal(t, "with patience, the machine", a.get("/").machine(), near.ID)

	a.configure(settings{top: inAms, wake: "patience = '100ms'"})
	a.rouse("deploy", a.dir)
	a.actOn(near, client.Stop)
	a.awaitStates("stopped started started")
	lower := a.raise("hold")
	for range 3 {
		Equal(t, "during a slow wake, the machine", a.get("/").machine(), mid.ID)
	}
	a.awaitStates("started? started started")
	time.Sleep(500 * time.Millisecond) // so that the wake is measured as slow
	lower()
	Eventually(t, "the near machine serves", func() bool { return a.get("/").machine() == near.ID })

	// Now that the wake is known to be slow, no request waits for it.
	a.actOn(near, client.Stop)
	Contains(t, a.rouse("why", a.name), "meanwhile")
	got := a.get("/")
	Equal(t, "the machine, and the wait", got.machine()+got.wokeFrom(), mid.ID)
	a.awaitStates("started started started")
}

// keepBusy sends requests one at a time until the test ends.
func (a *app) keepBusy() (served *atomic.Int64) {
	served = &atomic.Int64{}
	var stop atomic.Bool
	var sending sync.WaitGroup
	sending.Go(func() {
		for ; !stop.Load(); time.Sleep(10 * time.Millisecond) {
			if got := read(a.web.Get(a.url("/"))); got.status != http.StatusOK {
				a.t.Errorf("a steady request got %d %q", got.status, got.body)
			}
			served.Add(1)
		}
	})
	a.t.Cleanup(func() {
		stop.Store(true)
		sending.Wait()
	})
	return served
}

func TestAMachineThatTrafficDoesNotNeedSleeps(t *testing.T) {
	c := newCluster(t, "h1 ams", "h2 ams")
	a := c.nodes["h1"].deploy("light", settings{service: stops, wake: "idle = '2s'"})
	a.keepBusy()
	machines := a.scale(2)
	// Each edge prefers its own machine, so neither is ever idle.
	a.via(c.nodes["h2"]).keepBusy()
	a.awaitStates("started stopped")
	time.Sleep(time.Second)
	Equal(t, "running", countState(a.machines(), machine.Started), 1)
	Equal(t, "hosts", machines[0].Host != machines[1].Host, true)
}

func TestTheMinimumHoldsAcrossHosts(t *testing.T) {
	c := newCluster(t, "h1 ams", "h2 ams", "h3 ams", "h4 iad")
	a := c.nodes["h1"].deploy("kept", settings{top: inAms, service: stops + "min_machines_running = 2", wake: "idle = '200ms'"})
	Equal(t, "machines after a deploy", len(a.machines()), 2)
	a.scale(3)
	a.scale(1, "--region", "iad")
	a.awaitStates("started started stopped stopped")
	time.Sleep(time.Second)
	Equal(t, "running", countState(a.machines(), machine.Started), 2)
	for _, m := range a.machines()[:2] {
		Equal(t, "the events of a machine that is kept, with its launch and its start", len(m.Events), 2)
	}
}

func TestADeployAcrossHostsFailsNoRequest(t *testing.T) {
	detectRaces(t)
	c := newCluster(t, "edge ams --roles edge", "h1 ams --roles host", "h2 ams --roles host")
	a := c.nodes["edge"].deploy("rolling", settings{env: "COLOUR = 'red'"})
	a.scale(2)
	served := a.keepBusy()
	a.configure(settings{env: "COLOUR = 'blue'"})
	WriteFiles(t, a.dir, map[string]string{"new": "file"})
	a.rouse("deploy", a.dir)
	Contains(t, a.get("/env").body, "COLOUR=blue")
	Equal(t, "requests were sent meanwhile", served.Load() > 0, true)
	Equal(t, "images", a.sql("SELECT count(DISTINCT image), count(DISTINCT host) FROM machines"), "1,2")
}
