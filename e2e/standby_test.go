//go:build linux

package e2e

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func TestRoutineCommandsStartNoStandby(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "h1 ams", "h2 ams", "h3 ams")
	s := settings{standby: true, env: "COLOUR = 'red'", service: limits(1, 5)}
	a := c.nodes["edge"].deploy("routine", s)
	primary, standby := c.pair(a)
	Contains(t, a.rouse("status"), "standby for "+primary.ID)
	a.rouse("machine", "restart", primary.ID, standby.ID)
	ErrorContains(t, a.Client.Act(t.Context(), a.name, standby.ID, client.Start), "is a standby")
	a.scale(2)
	Contains(t, a.rouse("scale", "show", a.name), "2      1 ")
	a.scale(1)
	s.env = "COLOUR = 'blue'"
	a.configure(s)
	a.rouse("deploy", a.dir)
	_, finish := a.occupy(1)
	a.get("/") // above the soft limit
	finish()
	Check(t, c.nodes[standby.Host].Stop())
	Check(t, c.Start(t.Context()))

	primary, standby = c.pair(a)
	starts := func() int {
		events, err := a.Client.Events(t.Context(), a.name, standby.ID)
		Check(t, err)
		return len(slices.DeleteFunc(events, func(e machine.Event) bool { return e.Status != machine.Started }))
	}
	Equal(t, "the standby's starts", starts(), 0)
	c.nodes[primary.Host].Kill()
	got := a.get("/env")
	Contains(t, got.machine()+got.body, standby.ID, "COLOUR=blue")
	Eventually(t, "it has started once", func() bool { return starts() == 1 })
	Check(t, c.Start(t.Context()))
	Equal(t, "machines after scaling to none", len(a.scale(0)), 0)
}

func TestTheAPIsStandbysField(t *testing.T) {
	c := newCluster(t, "h1 ams", "h2 ams")
	a := c.nodes["h1"].deploy("manual", settings{})
	primary := a.machine()
	create := func(watched string) (api.Machine, error) {
		config := primary.Config
		config.Standbys = []string{watched}
		return a.Client.CreateMachine(t.Context(), a.name, api.MachineRequest{Config: &api.RequestConfig{Config: config}})
	}
	_, err := create("00000000000000")
	ErrorContains(t, err, "not a machine of manual")
	standby, err := create(primary.ID)
	Check(t, err)
	Equal(t, "it is asleep, on the other host", standby.State.Asleep() && standby.Host != primary.Host, true)
	_, err = create(standby.ID)
	ErrorContains(t, err, "a standby itself")

	// The standby's host is also the edge, and has no witness.
	survivor := a.via(c.nodes[standby.Host])
	c.nodes[primary.Host].Kill()
	Equal(t, "the machine", survivor.get("/").machine(), standby.ID)
}

func TestDrainingAHostFailsNoRequest(t *testing.T) {
	detectRaces(t)
	c := newCluster(t, "edge ams --roles edge", "h1 ams", "h2 ams", "h3 ams")
	a := c.nodes["edge"].deploy("moving", settings{top: "kill_timeout = '100ms'", standby: true})
	primary, _ := c.pair(a)
	a.keepBusy()
	_, finish := a.occupy(1)
	drain := start(t, a.Rouse(t.Context(), "hosts", "drain", primary.Host))
	drain.await("takes the place of " + primary.ID)
	Eventually(t, "the old machine takes no requests", func() bool { return c.nodes[primary.Host].metric("rouse_gate_in_flight_requests{app=\"moving\"}") == 1 })
	time.Sleep(2 * time.Second) // far beyond its kill_timeout
	finish()
	Check(t, drain.Wait())
	moved, standby := c.watchedPair(a)

	Contains(t, a.rouse("hosts"), "ok, cordoned")
	Contains(t, a.rouse("why", a.name), "is cordoned")
	a.rouse("hosts", "uncordon", primary.Host)
	a.rouse("hosts", "drain", standby.Host)
	same, standby := c.watchedPair(a)
	Equal(t, "the machine, and its standby's host", same.ID+standby.Host, moved.ID+primary.Host)
}

// watchedPair returns the app's two machines, of which one stands by for the other.
func (c *testCluster) watchedPair(a *app) (primary, standby api.Machine) {
	c.t.Helper()
	machines := a.machines()
	if len(machines) == 2 && machines[0].Config.IsStandby() {
		slices.Reverse(machines)
	}
	if len(machines) != 2 || strings.Join(machines[1].Config.Standbys, " ") != machines[0].ID || machines[0].Host == machines[1].Host {
		c.t.Fatalf("got %+v, want a machine, and its standby on another host", machines)
	}
	return machines[0], machines[1]
}

func TestRemovingAHostRestoresWhatItCost(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "h1 ams", "h2 ams", "h3 ams")
	edge := c.nodes["edge"]
	a := edge.deploy("bereft", settings{standby: true})
	primary, standby := c.pair(a)
	pid, _ := strconv.Atoi(a.get("/pid").body)
	lost := c.nodes[primary.Host]
	Contains(t, run(t, 1, edge.Rouse(t.Context(), "hosts", "remove", lost.Name)), "is running")
	lost.Kill()
	edge.awaitSQL("SELECT name FROM hosts WHERE NOT alive", lost.Name)
	edge.rouse("hosts", "remove", lost.Name)
	promoted, _ := c.watchedPair(a)
	Equal(t, "the machine", a.get("/").machine()+promoted.ID, standby.ID+standby.ID)
	c.nodes[standby.Host].awaitSQL("SELECT count(*) FROM hosts", "3")

	// If it comes back after all, it stops its machines. With a new disk it is welcome.
	ErrorContains(t, lost.Start(), "was removed from its cluster")
	Equal(t, "the old machine's process", ProcessState(pid), "")
	Check(t, os.RemoveAll(lost.StateDir()))
	Check(t, c.Start(t.Context()))
	c.watchedPair(a)
}

func TestALostRegionsRequestsGoToTheNextAllowedOne(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "a1 ams", "a2 ams", "allowed iad", "other syd")
	a := c.nodes["edge"].deploy("regional", settings{top: inAms, standby: true, wake: "regions = ['ams', 'iad']"})
	_, standby := c.pair(a)
	Equal(t, "the standby's region", standby.Region, "ams")
	a.rouse("hosts", "drain", standby.Host)
	_, moved := c.watchedPair(a)
	Equal(t, "with no host left there, the standby's region", moved.Region, "iad")
	a.rouse("hosts", "uncordon", standby.Host)
	_, moved = c.watchedPair(a)
	Equal(t, "with one back, the standby's host", moved.Host, standby.Host)
	c.nodes["a1"].Kill()
	c.nodes["a2"].Kill()
	Contains(t, a.get("/env").body, "FLY_REGION=iad")
}

// lose kills a host, and waits until the app's node has given it up.
func (c *testCluster) lose(a *app, host string) {
	c.t.Helper()
	c.nodes[host].Kill()
	a.awaitSQL("SELECT alive FROM hosts WHERE name = '"+host+"'", "0")
}

func TestUpkeepWhileAHostIsAwayLeavesOneCopyOfTheNewestVersion(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge", "h1 ams", "h2 ams", "h3 ams", "h4 ams")
	a := c.nodes["edge"].deploy("paint", settings{standby: true, env: "COLOUR = 'red'"})
	primary, standby := c.pair(a)
	c.lose(a, primary.Host)

	t.Log("a deploy that fails gives nothing up")
	a.configure(settings{standby: true, env: "BIND_DELAY = '1h'"})
	ErrorContains(t, a.Deploy(t.Context(), a.dir, "--wait-timeout", "300ms"), "was not ready")
	Equal(t, "the lost machine is retired", a.machine().Retired, false)
	Contains(t, a.get("/env").body, "COLOUR=red")

	t.Log("a standby on duty is moved, and not just destroyed")
	a.rouse("hosts", "drain", standby.Host)
	Contains(t, a.get("/env").body, "COLOUR=red")
	a.rouse("hosts", "uncordon", standby.Host)

	t.Log("the machine that a deploy made is moved, and the old one stays retired")
	a.configure(settings{standby: true, env: "COLOUR = 'blue'"})
	a.rouse("deploy", a.dir)
	Contains(t, a.rouse("status"), "retired")
	a.rouse("hosts", "drain", a.machines()[1].Host)
	Check(t, c.Start(t.Context()))
	a.awaitOneCopy()
	c.watchedPair(a)
	for _, n := range c.nodes {
		Contains(t, a.via(n).get("/env").body, "COLOUR=blue")
	}
}

func TestMachinesGivenUpWhileTheirHostsAreAwayDoNotReturn(t *testing.T) {
	c := newCluster(t, edgeAndTwoHosts...)
	a := c.nodes["edge"].deploy("ended", settings{standby: true})
	_, standby := c.pair(a)
	Check(t, c.nodes[standby.Host].Stop())
	a.scale(0)
	Check(t, c.Start(t.Context()))
	a.awaitSQL("SELECT count(*) FROM machines", "0")
	Equal(t, "boots", a.boots(), 1)
}

func TestAStandbyThatADeployMissedCatchesUp(t *testing.T) {
	c := newCluster(t, "one ams", "two ams")
	a := c.nodes["one"].deploy("missed", settings{standby: true, env: "VERSION = 1"})
	old := a.machines()[1]
	a.configure(settings{standby: true, env: "VERSION = 2"})
	a.rouse("deploy", a.dir)
	// As if the update had never reached its host.
	_, err := a.Client.UpdateMachine(t.Context(), a.name, old.ID, api.MachineRequest{SkipLaunch: true, Config: &api.RequestConfig{Config: old.Config}})
	Check(t, err)
	a.awaitSQL("SELECT standby, config ->> '$.env.VERSION' FROM machines ORDER BY 1", "0,2 1,2")
	Equal(t, "the standby", a.machines()[1].ID, old.ID)
}
