//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/api"
	"rouse/internal/peer"
)

// inNamespace runs a test again in a network namespace of its own, where the kernel
// can drop its nodes' packets.
func inNamespace(t *testing.T, test func()) {
	if netns.Confined() {
		Check(t, netns.BringUpLoopback())
		test()
		return
	}
	t.Parallel()
	FindProgram(t, "nft")
	cmd := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$", "-test.timeout", fmt.Sprint(20*Patience), "-test.v")
	cmd.Env = append(os.Environ(), programsVariable+"="+programs)
	netns.Confine(cmd)
	var output strings.Builder
	cmd.Stdout = io.MultiWriter(&output, t.Output())
	cmd.Stderr = cmd.Stdout
	err := cmd.Run()
	if cmd.ProcessState == nil {
		Skip(t, fmt.Sprint("a network namespace needs root, or user namespaces: ", err))
	} else if err != nil {
		t.Fatal(err)
	}
	Contains(t, output.String(), "--- PASS: "+t.Name())
}

// drop has the kernel drop the packets from some nodes to others, and no more.
func (c *testCluster) drop(ways ...[2]string) {
	c.t.Helper()
	var matches []string
	for _, way := range ways {
		matches = append(matches, fmt.Sprintf("ip saddr %s ip daddr %s", c.nodes[way[0]].Site.Bind.Addr(), c.nodes[way[1]].Site.Advertise.Addr()))
	}
	Check(c.t, netns.Drop(matches...))
}

// cutOff drops everything to and from a node.
func (c *testCluster) cutOff(name string) {
	c.t.Helper()
	var ways [][2]string
	for other := range c.nodes {
		if other != name {
			ways = append(ways, [2]string{name, other}, [2]string{other, name})
		}
	}
	c.drop(ways...)
}

func newKernelCluster(t *testing.T, lines ...string) *testCluster {
	c := newClusterOn(t, nil, lines...)
	t.Cleanup(func() { c.drop() })
	return c
}

var edgeAndTwoHosts = []string{"edge ams --roles edge", "h1 ams", "h2 ams"}

// pair returns the app's first machine and its standby, once all nodes have heard.
func (c *testCluster) pair(a *app) (primary, standby api.Machine) {
	c.t.Helper()
	machines := a.machines()
	i := slices.IndexFunc(machines, func(m api.Machine) bool { return m.Config.IsStandby() })
	if i < 1 || machines[i].Host == machines[0].Host {
		c.t.Fatalf("got %+v, want a machine with a standby on another host", machines)
	}
	for _, n := range c.nodes {
		a.via(n)
	}
	return machines[0], machines[i]
}

func (a *app) boots() int { return len(a.diary.Entries("boot")) }

// awaitOneCopy waits until the machines in the view, standbys last, are so.
func (a *app) awaitOneCopy() {
	a.t.Helper()
	a.awaitSQL(fmt.Sprintf("SELECT standby, state = 'started' FROM machines WHERE app = '%s' ORDER BY 1", a.name), "0,1 1,0")
}

func TestAKilledHostsStandbyServesAndStepsBack(t *testing.T) {
	detectRaces(t)
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("pair", settings{standby: true})
		primary, standby := c.pair(a)
		a.get("/")
		c.nodes[primary.Host].Kill()
		var answers []func() answer
		for i := range 20 {
			answers = append(answers, background(func() answer { return a.get("/") }), background(func() answer { return a.ok(a.post(i)) }))
		}
		for _, got := range answers {
			Equal(t, "the machine", got().machine(), standby.ID)
		}
		Equal(t, "boots and POSTs", [2]int{a.boots(), len(a.diary.Entries("POST"))}, [2]int{2, 20})
		Contains(t, a.rouse("status"), "standby, in place of "+primary.ID)

		// A request that is on the standby when the primary returns is not cut off.
		on, finish := a.occupy(1)
		Equal(t, "the machine", on, standby.ID)
		Check(t, c.nodes[primary.Host].Start())
		Eventually(t, "the standby is demoted", func() bool { return c.nodes[standby.Host].logged("a standby is demoted") })
		Equal(t, "the machine", a.get("/").machine(), primary.ID)
		time.Sleep(time.Second)
		finish()
		a.awaitOneCopy()
		Equal(t, "boots", a.boots(), 2)
	})
}

func TestRequestsOnAFrozenHostFollowTheirMethod(t *testing.T) {
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("frozen", settings{standby: true})
		primary, standby := c.pair(a)
		_, finish := a.occupy(1)
		post := background(func() answer { return a.request(http.MethodPost, "/until?id=0&file="+a.path("go1"), nil) })
		Eventually(t, "the app has the POST", func() bool { return len(a.diary.Entries("waiting")) == 2 })
		time.Sleep(time.Second)
		Equal(t, "boots while the app is only slow", a.boots(), 1)

		pid := c.nodes[primary.Host].PID()
		Check(t, syscall.Kill(pid, syscall.SIGSTOP))
		defer func() { Check(t, syscall.Kill(pid, syscall.SIGCONT)) }()
		Equal(t, "the POST's error", post().header.Get("Rouse-Error"), "host_lost")
		Eventually(t, "the GET is on the standby", func() bool { return slices.Contains(a.diary.Entries("waiting"), standby.ID) })
		finish()
		a.wantPosts(1)
	})
}

func TestAnEdgeThatAloneHasLostAHostRelaysToIt(t *testing.T) {
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("relayed", settings{standby: true})
		primary, standby := c.pair(a)
		a.get("/")
		c.drop([2]string{primary.Host, "edge"}) // one way only
		Equal(t, "the machine", a.get("/").machine(), primary.ID)
		for i := range 5 {
			Equal(t, "the machine", a.ok(a.post(i)).machine(), primary.ID)
		}
		socket, _ := a.openSocket(a.web, "/ws")
		a.wantEcho(socket)
		_, finish := a.occupy(1)
		c.drop()
		time.Sleep(time.Second)
		finish()
		a.wantEcho(socket)
		a.get("/")
		Equal(t, "it was relayed", a.logged("only through another node"), true)
		Equal(t, "boots", a.boots(), 1)
		a.wantPosts(5)

		// No link of the detour is left to hide a real loss.
		c.cutOff(primary.Host)
		Equal(t, "the machine", a.get("/").machine(), standby.ID)
	})
}

func TestARequestLeftOnADetourGoesOnWhenTheWitnessFallsSilent(t *testing.T) {
	LongOnly(t)
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("relayed", settings{standby: true})
		primary, standby := c.pair(a)
		a.get("/")
		c.drop([2]string{primary.Host, "edge"})
		a.get("/")
		_, finish := a.occupy(1)
		c.drop()
		time.Sleep(time.Second) // nothing shows that the edge goes directly again

		c.drop([2]string{standby.Host, "edge"}, [2]string{"edge", standby.Host})
		Eventually(t, "the GET is sent again", func() bool { return len(a.diary.Entries("waiting")) == 2 })
		Eventually(t, "a probe has found it, and no ping", func() bool { return a.logged("an earlier way to a host has fallen silent") })
		finish()
	})
}

func TestAHostReturnsFromAPartitionAfterAnUpdate(t *testing.T) {
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("paint", settings{standby: true, env: "COLOUR = 'red'"})
		primary, standby := c.pair(a)
		there := a.via(c.nodes[primary.Host])
		a.get("/")
		c.cutOff(primary.Host)
		Equal(t, "the machine", a.get("/").machine(), standby.ID)
		a.awaitSQL("SELECT name FROM hosts WHERE NOT alive", primary.Host)
		a.configure(settings{standby: true, env: "COLOUR = 'blue'"})
		a.rouse("deploy", a.dir)
		Contains(t, there.get("/env").body, "COLOUR=red") // both run meanwhile
		_, finish := there.occupy(1)

		c.drop()
		Eventually(t, "the old copy takes no requests", func() bool { return there.request(http.MethodGet, "/", nil).machine() == standby.ID })
		finish()
		a.awaitOneCopy()
		boots := a.boots()
		time.Sleep(4 * time.Second)
		a.awaitOneCopy()
		Equal(t, "boots since", a.boots(), boots)
		for _, m := range a.machines() {
			Equal(t, "the colour on "+m.Host, m.Config.Env["COLOUR"], "blue")
		}

		// The new standby works too.
		c.nodes[standby.Host].Kill()
		got := a.get("/env")
		Contains(t, got.machine()+got.body, primary.ID, "COLOUR=blue")
	})
}

func TestAWorkerFailsOverUnaskedButNotFromAHostThatIsCutOff(t *testing.T) {
	LongOnly(t)
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("worker", settings{standby: true, worker: true})
		primary, standby := c.pair(a)
		c.cutOff(standby.Host)
		c.nodes[standby.Host].awaitSQL(liveHosts, standby.Host)
		time.Sleep(2 * time.Second)
		Equal(t, "boots while the standby's host is alone", a.boots(), 1)
		c.drop()
		Check(t, c.Start(t.Context()))

		Check(t, c.nodes[primary.Host].Stop())
		c.nodes[standby.Host].awaitSQL("SELECT name FROM hosts WHERE NOT alive", primary.Host)
		time.Sleep(2 * time.Second)
		Equal(t, "boots during an announced restart", a.boots(), 1)
		Check(t, c.Start(t.Context()))

		c.cutOff(primary.Host)
		Eventually(t, "the standby has booted", func() bool { return a.boots() == 2 })
		c.drop()
		a.awaitSQL("SELECT state FROM machines WHERE standby", "stopped")
		a.awaitOneCopy()
	})
}

func TestFailoverOverSlowLossyLinks(t *testing.T) {
	inNamespace(t, func() {
		c := newClusterOn(t, wan.New(), edgeAndTwoHosts...)
		t.Cleanup(func() { c.drop() })
		a := c.nodes["edge"].deploy("distant", settings{standby: true})
		primary, standby := c.pair(a)
		for _, host := range []string{"h1", "h2"} {
			c.Network.SetRoundTrip(a.Site, c.nodes[host].Site, 150*time.Millisecond)
		}
		a.awaitSQL("SELECT count(*) FROM hosts WHERE round_trip_ms >= 150", "2")
		Check(t, netns.Drop("ip saddr != 127.0.0.1 ip daddr != 127.0.0.1 numgen random mod 100 < 2"))
		for range 15 {
			Equal(t, "the machine", a.get("/").machine(), primary.ID)
		}
		defer c.isolate(primary.Host)()
		Equal(t, "the machine", a.get("/").machine(), standby.ID)
	})
}

func TestAHostWhoseHeartbeatsAloneAreLostGoesOnServing(t *testing.T) {
	inNamespace(t, func() {
		c := newKernelCluster(t, edgeAndTwoHosts...)
		a := c.nodes["edge"].deploy("muffled", settings{standby: true})
		primary, _ := c.pair(a)
		a.get("/")
		addr := peer.RequestPort.Of(c.nodes[primary.Host].Site.Bind)
		Check(t, netns.Drop(fmt.Sprintf("ip daddr %s udp dport %d", addr.Addr(), addr.Port())))
		Equal(t, "the machine", a.get("/silent?for=2s").machine(), primary.ID)
		Equal(t, "boots", a.boots(), 1)
	})
}

// So it is with a host that falls silent just after its return. Gossip still hears this one.
func TestAHostThatHasAnsweredNoHeartbeatIsFoundSilentToo(t *testing.T) {
	inNamespace(t, func() {
		c := newKernelCluster(t, "edge ams --roles edge", "h1 ams")
		addr := peer.RequestPort.Of(c.nodes["h1"].Site.Bind)
		to := func(protocol string) string {
			return fmt.Sprintf("ip daddr %s %s dport %d", addr.Addr(), protocol, addr.Port())
		}
		Check(t, netns.Drop(to("udp")))
		a := c.nodes["edge"].deploy("unheard", settings{})
		post := background(func() answer { return a.request(http.MethodPost, "/until?id=0&file="+a.path("go"), nil) })
		Eventually(t, "the app has the POST", func() bool { return len(a.diary.Entries("waiting")) == 1 })
		Check(t, netns.Drop(to("udp"), to("tcp")))
		Equal(t, "the POST's error", post().header.Get("Rouse-Error"), "host_lost")
	})
}

func TestAnAnnouncedShutdownIsWaitedOutOnceAndThenFailsOver(t *testing.T) {
	c := newCluster(t, edgeAndTwoHosts...)
	a := c.nodes["edge"].deploy("leaving", settings{standby: true, service: stops})
	primary, standby := c.pair(a)
	began := time.Now()
	Check(t, c.nodes[primary.Host].Stop())
	Eventually(t, "a request is refused", func() bool {
		got := a.request(http.MethodGet, "/", nil, "Rouse-Budget", "100ms")
		return got.header.Get("Rouse-Error") == "host_unreachable"
	})
	Equal(t, "the machine", a.get("/").machine(), standby.ID)
	Equal(t, "the grace had passed", time.Since(began) >= 5*time.Second, true)
}
