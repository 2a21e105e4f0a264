//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// installed is a path to which a test can put one binary after another.
type installed string

func linkTo(t *testing.T, program string) installed {
	path := installed(filepath.Join(t.TempDir(), "rouse"))
	path.replace(t, program)
	return path
}

func (path installed) replace(t *testing.T, program string) {
	Check(t, os.Symlink(program, string(path)+".new"))
	Check(t, os.Rename(string(path)+".new", string(path)))
}

// underLoad sends GETs and POSTs in HTTP/1.1 and HTTP/2, and messages over WebSockets, while act runs.
// None may fail. It returns the WebSockets, still open.
func (a *app) underLoad(act func()) (sockets []*websocket.Conn) {
	multiplexed := a.via(wrapNode(a.t, a.Node))
	multiplexed.web = a.http2Client()
	stops := []func(){a.steadily(func(answer) {}), multiplexed.steadily(func(answer) {})}
	for range 3 {
		socket, _ := a.openSocket(a.web, "/ws")
		sockets = append(sockets, socket)
	}
	var over atomic.Bool
	var echoing sync.WaitGroup
	echoing.Go(func() {
		for !over.Load() && !a.t.Failed() {
			a.wantEcho(sockets[0])
		}
	})
	act()
	over.Store(true)
	echoing.Wait()
	for _, stop := range stops {
		stop()
	}
	for _, socket := range sockets {
		a.wantEcho(socket)
	}
	return sockets
}

func closeAll(t *testing.T, sockets []*websocket.Conn) {
	for _, socket := range sockets {
		Check(t, socket.Close(websocket.StatusNormalClosure, ""))
	}
}

func TestAnUpgradeUnderLoadFailsNoRequestAndItsStreamsStillCount(t *testing.T) {
	detectRaces(t)
	n := newNode(t, "--shutdown-timeout", "1h")
	a := n.deploy("web", settings{service: suspends, wake: "idle = '500ms'"})
	slow := n.deploy("slow", settings{})
	slow.act(client.Stop)
	boot := slow.raise("hold")
	held := background(func() answer { return slow.post(0) })
	slow.awaitGate("held", 1)

	first := n.PID()
	var suspendsBefore int
	sockets := a.underLoad(func() {
		suspendsBefore = len(a.events("suspend"))
		Check(t, n.Upgrade())
		Check(t, n.Upgrade()) // while the first process still carries its streams
	})
	boot()
	slow.ok(held())
	slow.wantPosts(1)
	Equal(t, "the first process lingers", n.PIDs()[1], first)
	Eventually(t, "the newest process counts the WebSockets", func() bool { return a.machine().InFlight == machine.InFlight{Streams: 3} })
	Equal(t, "suspends while they were open", len(a.events("suspend")), suspendsBefore)

	closeAll(t, sockets)
	Check(t, n.AwaitReplaced())
	a.await(machine.Suspended)
	Equal(t, "boots", len(a.diary.Entries("boot")), 1)
}

func TestAnUpgradeCutsStreamsOffAtTheShutdownTimeout(t *testing.T) {
	n := newNode(t, "--shutdown-timeout", "300ms")
	a := n.deploy("web", settings{})
	socket, _ := a.openSocket(a.web, "/ws")
	Check(t, n.Upgrade())
	Check(t, n.AwaitReplaced())
	_, _, err := socket.Read(t.Context())
	Equal(t, "the WebSocket has ended", err != nil, true)
	a.awaitGate("in_flight", 0)
}

func TestANodeGoesOnIfItsNewBinaryCannotStart(t *testing.T) {
	program := linkTo(t, binary(t))
	n := newNodeWith(t, []string{string(program)})
	a := n.deploy("web", settings{})
	pid := n.PID()
	closeAll(t, a.underLoad(func() {
		for script, cause := range map[string]string{
			"not a program":                     "exec format error",
			"#!/bin/sh\nexit 3":                 "exit status 3",
			`exec ROUSE "$@" --name other`:      "--name has changed",
			`exec ROUSE "$@" --region far-away`: "ended before it served", // which shows only once it has the journal
		} {
			dir := t.TempDir()
			if rest, wraps := strings.CutPrefix(script, "exec ROUSE"); wraps {
				script = "#!/bin/sh\nexec " + binary(t) + rest
			}
			WriteFiles(t, dir, map[string]string{"rouse": script})
			program.replace(t, filepath.Join(dir, "rouse"))
			err := n.Upgrade()
			Equal(t, fmt.Sprint("the upgrade failed: ", err), errors.Is(err, localnode.ErrUpgradeFailed), true)
			ErrorContains(t, err, cause)
			a.act(client.Start) // the API works
		}
		Equal(t, "the node's process", n.PID(), pid)
		program.replace(t, binary(t))
		Check(t, n.Upgrade())
	}))
	Check(t, n.AwaitReplaced())
}

func TestSystemdIsToldOfTheNewProcess(t *testing.T) {
	socket, err := net.ListenPacket("unixgram", fmt.Sprint("@rouse-test-notify-", os.Getpid()))
	Check(t, err)
	defer func() { Check(t, socket.Close()) }()
	n := newNodeWith(t, []string{"env", "NOTIFY_SOCKET=" + socket.LocalAddr().String(), binary(t)})
	Contains(t, n.rouse("node", "--help"), "SIGUSR2") // by which the package knows a node that can be reloaded
	for range 2 {
		Check(t, n.Upgrade())
		Check(t, socket.SetDeadline(time.Now().Add(Patience)))
		line := make([]byte, 100)
		size, _, err := socket.ReadFrom(line)
		Check(t, err)
		Equal(t, "the line", string(line[:size]), fmt.Sprint("MAINPID=", n.PID()))
	}
}

// upgradeEach upgrades an edge and a host under load, and sees that the app's standby is left alone.
func (c *testCluster) upgradeEach() {
	t := c.t
	a := c.nodes["edge"].deploy("web", settings{standby: true})
	Equal(t, "machines", len(a.machines()), 2)
	closeAll(t, a.underLoad(func() {
		for _, name := range []string{"edge", "one", "two", "edge"} {
			Check(t, c.nodes[name].Upgrade())
			a.rouse("status", "web")
		}
	}))
	for _, n := range c.nodes {
		Check(t, n.AwaitReplaced())
	}
	Equal(t, "boots", len(a.diary.Entries("boot")), 1)
	a.rouse("deploy", a.dir)
}

func TestEachNodeOfAClusterIsUpgradedUnderLoad(t *testing.T) {
	detectRaces(t)
	const patient = " --shutdown-timeout 1h"
	newCluster(t, "edge ams --roles edge"+patient, "one ams --roles host"+patient, "two ams --roles host"+patient).upgradeEach()
}

func TestStreamsThroughTheMeshOutlastAnUpgrade(t *testing.T) {
	withMesh(t, func() {
		const meshed = " ams --mesh wireguard --shutdown-timeout 1h --roles "
		newClusterOn(t, nil, "edge"+meshed+"edge", "one"+meshed+"host", "two"+meshed+"host").upgradeEach()
	})
}

func TestALongPollKeepsNobodyOutOfANodeThatIsStopping(t *testing.T) {
	n := newNode(t, "--shutdown-timeout", "1h")
	a := n.deploy("web", settings{})
	poll := background(func() answer { return a.request(http.MethodGet, "/until?file="+a.path("over"), nil) })
	a.awaitGate("in_flight", 1)
	Check(t, syscall.Kill(n.PID(), syscall.SIGTERM))
	Eventually(t, "the node is shutting down", func() bool { return n.logged("shutting down") })
	for range 50 {
		a.get("/silent?for=5ms")
	}
	a.raise("over")
	a.ok(poll())
	Eventually(t, "the node has ended", func() bool { return ProcessState(n.PID()) == "" })
	Check(t, n.Stop())
}
