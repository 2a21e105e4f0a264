//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestManyEdgesPlaceOneMachine(t *testing.T) {
	detectRaces(t)
	c := newCluster(t, "home ams", "h1 iad", "h2 iad", "h3 iad", "out syd")
	c.Network.SetRoundTrip(c.nodes["out"].Site, c.nodes["home"].Site, 100*time.Millisecond)
	a := c.nodes["home"].deploy("spreading", settings{
		top: inAms, service: stops + limits(1000, 1000), wake: "regions = ['ams', 'iad']\npatience = '20s'\nmax_machines = 3\nidle = '3s'\ndestroy_after = '300ms'",
	})
	a.act(client.Stop)
	var edges []*app
	for _, name := range []string{"h1", "h2", "h3"} {
		edges = append(edges, a.via(c.nodes[name]))
	}
	outside := a.via(c.nodes["out"])
	outside.awaitSQL("SELECT round_trip_ms > 90 FROM hosts WHERE name = 'home'", "1")
	var herd sync.WaitGroup
	answers := make([]answer, 60)
	for i := range answers {
		herd.Go(func() { answers[i] = edges[i%3].get("/env") })
	}
	herd.Wait()
	placed := 0
	for _, got := range answers {
		Contains(t, got.body, "FLY_REGION=iad")
		if got.wokeFrom() == "placed" {
			placed++
		}
	}
	Equal(t, "a response tells of the placement", placed > 0, true)
	Equal(t, "boots, with the deploy's", len(a.diary.Entries("boot")), 2)

	// Nothing is placed where the owner did not allow it.
	outside.awaitStates("stopped started")
	Contains(t, outside.get("/env").body, "FLY_REGION=iad")
	Equal(t, "machines", outside.sql("SELECT region, on_demand FROM machines ORDER BY 1"), "ams,0 iad,1")

	// Disuse destroys what a request placed, and never what the owner made.
	outside.awaitStates("stopped")
	Equal(t, "the machine that is left", a.machine().Region, "ams")
	Equal(t, "it is placed again", edges[0].get("/").wokeFrom(), "placed")
}

func TestLoadAboveTheSoftLimitPlacesUpToMaxMachines(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "h1 ams", "h2 ams")
	a := c.nodes["edge"].deploy("growing", settings{env: "COLOUR = 'red'", service: limits(1, 10), wake: "max_machines = 2"})
	first, finish := a.occupy(1)
	defer finish()
	Equal(t, "machines at the soft limit", len(a.machines()), 1)
	Equal(t, "the request above it is served meanwhile by", a.get("/").machine(), first)
	a.awaitStates("started started")
	second, finish := a.occupy(2)
	defer finish()
	Equal(t, "the next request has the new machine", second != first, true)
	for range 20 {
		a.get("/")
		time.Sleep(20 * time.Millisecond)
	}
	Equal(t, "machines and their hosts", a.sql("SELECT count(*), count(DISTINCT host) FROM machines"), "2,2")
}

func TestADeployReachesTheMachinesThatRequestsPlaced(t *testing.T) {
	c := newCluster(t, "home ams", "away iad")
	s := settings{top: inAms, env: "COLOUR = 'red'", wake: "regions = ['ams', 'iad']\npatience = '20s'"}
	a := c.nodes["home"].deploy("paint", s)
	away := a.via(c.nodes["away"])
	Contains(t, away.get("/env").body, "FLY_REGION=iad", "COLOUR=red")
	a.awaitStates("started started")
	s.env = "COLOUR = 'blue'"
	a.configure(s)
	a.rouse("deploy", a.dir)
	Contains(t, away.get("/env").body, "FLY_REGION=iad", "COLOUR=blue")

	s.wake = ""
	a.configure(s)
	Contains(t, a.rouse("deploy", a.dir), "which a request placed in iad")
	Contains(t, a.via(away.node).get("/env").body, "FLY_REGION=ams")
}

func TestAnAppThatFailsIsNotMoved(t *testing.T) {
	c := newCluster(t, "h1 ams", "h2 ams", "h3 iad")
	a := c.nodes["h1"].deploy("broken", settings{top: inAms, wake: "max_machines = 3\nregions = ['ams', 'iad']"})
	a.raise("crash")
	a.act(client.Restart)
	Eventually(t, "it has crashed twice", func() bool { return c.nodes["h1"].logged(`"failures":2`) })
	for _, n := range c.nodes {
		b := *a
		b.node = n
		Eventually(t, "the edge knows", func() bool { return !strings.Contains(b.rouse("why", a.name), " place ") })
		b.refused(b.request(http.MethodGet, "/", nil, "Rouse-Budget", "1s"), "app_crashed")
	}
	Equal(t, "machines", len(a.machines()), 1)
}

func TestASleeperWhoseHostIsFullIsServedByAnother(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "h1 ams --memory-mb 256", "h2 ams --memory-mb 256")
	edge := c.nodes["edge"]
	a := edge.deploy("crowded", settings{service: stops, wake: "budget = '10m'"})
	a.act(client.Stop)
	home := a.machine().Host
	edge.deploy("filler", settings{wake: on(home)})

	got := a.get("/")
	Equal(t, "the wait", got.wokeFrom(), "placed")
	placed := a.machines()[1]
	if got.machine() != placed.ID || placed.Host == home || !placed.OnDemand {
		t.Errorf("machine %s answered, and the second machine is %+v", got.machine(), placed)
	}

	// The refusal cannot have waited for the budget.
	a.actOn(placed, client.Stop)
	edge.deploy("second-filler", settings{})
	a.refused(a.request(http.MethodGet, "/", nil), "no_capacity", "rouse why crowded")
	Contains(t, a.rouse("why", a.name), "lacks 256 MB of memory")
	ErrorContains(t, edge.newApp("late", settings{}).Deploy(t.Context(), a.dir, "--app", "late"), "h1 lacks 256 MB of memory; h2 lacks 256 MB")
	ErrorContains(t, a.Client.Act(t.Context(), a.name, placed.ID, client.Start), "lacks 256 MB")
	Equal(t, "machines", len(a.machines()), 2)
}

func TestAWakeMakesRoomByStoppingTheLongestIdleMachine(t *testing.T) {
	n := newNode(t, "--memory-mb", "1024")
	wanted := n.deploy("wanted", settings{service: stops})
	wanted.act(client.Stop)
	kept := n.deploy("kept", settings{service: stops + "min_machines_running = 1"})
	busy := n.deploy("busy", settings{service: stops})
	_, finish := busy.occupy(1)
	defer finish()
	recent := n.deploy("recent", settings{service: suspends})
	longest := n.deploy("longest", settings{service: suspends})
	recent.get("/")
	time.Sleep(1100 * time.Millisecond) // until they count as idle

	wanted.get("/")
	for a, want := range map[*app]machine.State{kept: machine.Started, busy: machine.Started, recent: machine.Started, longest: machine.Stopped} {
		Equal(t, a.name, a.machine().State, want)
	}
}

func TestPlacementObeysLabelsAndSizes(t *testing.T) {
	c := newCluster(t, "plain ams --memory-mb 4096", "small ams --label disk=ssd --memory-mb 512", "fast ams --label disk=ssd --memory-mb 2048")
	a := c.nodes["plain"].deploy("picky", settings{top: "[[vm]]\nmemory = '1gb'", wake: "host_labels = { disk = 'ssd' }"})
	Equal(t, "the host", a.machine().Host, "fast")
	Contains(t, a.get("/env").body, "FLY_VM_MEMORY_MB=1024")
	Contains(t, run(t, 1, a.Rouse(t.Context(), "scale", "count", "3", "-a", a.name)),
		"fast lacks 1024 MB of memory; plain lacks the label disk=ssd; small has only 512 MB")
	Contains(t, a.rouse("hosts"), "2048/2048 MB", "disk=ssd,name=fast")

	var why api.Why
	Check(t, json.Unmarshal([]byte(a.rouse("why", a.name, "--from", "fast", "--json")), &why))
	if len(why.Candidates) != 1 || why.Node != "fast" || !why.Candidates[0].Chosen || why.Candidates[0].Action != cluster.ActionServe || len(why.Placements[0].Bids) != 3 {
		t.Errorf("got %+v, want fast to serve, and three offers", why)
	}
	Equal(t, "machines after scaling down", len(a.scale(1)), 1)
	Contains(t, a.rouse("scale", "show", a.name), "app      ams     1 ")
}
