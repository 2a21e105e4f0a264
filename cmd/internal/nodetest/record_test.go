package nodetest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// versionOf answers with the machine's image, unless that is named "sick" and never passes its check.
func versionOf(spec *machine.Spec) hostdtest.Behavior {
	image, _, _ := strings.Cut(spec.Config.Image, "@")
	if strings.HasPrefix(image, "sick") {
		return hostdtest.Behavior{NeverListen: true}
	}
	return hostdtest.Behavior{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, image) })}
}

func startRelayedShop(t *testing.T, nodes int) shop {
	t.Parallel()
	c := nodetest.StartWith(t, nodetest.Setup{Nodes: nodes, BehaviorOf: versionOf, Relayed: true})
	return shop{Cluster: c, t: t, options: deploy.Options{Client: c.Nodes[0].Client, Progress: io.Discard}}
}

// deployAt deploys an image through one node. config is all of rouse.toml but the app's name.
func (s shop) deployAt(ctx context.Context, n *nodetest.Node, image, config string, progress io.Writer) error {
	dir := s.t.TempDir()
	WriteFiles(s.t, dir, map[string]string{"rouse.toml": "app = 'shop'\n" + config})
	app, err := appconfig.Load(filepath.Join(dir, "rouse.toml"), appconfig.Overrides{})
	if err != nil {
		return err
	}
	d := deploy.Deploy{Options: deploy.Options{Client: n.Client, Progress: progress}, App: app, Dir: dir, Image: image}
	_, err = d.Run(ctx)
	return err
}

// answerOf returns the body that a visitor gets from a node, or the error's text.
func (s shop) answerOf(n *nodetest.Node) string {
	answer, err := visitor.Get(s.t.Context(), n.HTTPAddr(), "shop.localhost", "/")
	if err != nil {
		return err.Error()
	}
	return answer.Body
}

func (s shop) awaitEveryEdge(want string) {
	s.t.Helper()
	for _, n := range s.Nodes {
		Eventually(s.t, n.Name+" answers "+want, func() bool { return strings.Contains(s.answerOf(n), want) })
	}
}

// owned returns the owner's machines that are no standbys.
func (s shop) owned() []api.Machine {
	return slices.DeleteFunc(s.machines(), func(m api.Machine) bool { return m.OnDemand || m.Config.IsStandby() })
}

// atPort is a service of three machines that answers visitors at one port.
func atPort(port int) string {
	return fmt.Sprintf("[wake]\nstandby = false\n[[services]]\ninternal_port = 8080\nmin_machines_running = 3\n[[services.ports]]\nport = %d\nhandlers = ['http']\n", port)
}

func TestAPortMovesOnlyWhenItsDeployHasPassed(t *testing.T) {
	s := startRelayedShop(t, 2)
	Check(t, s.deployAt(t.Context(), s.Nodes[0], "shop:1", atPort(80), io.Discard))
	s.awaitEveryEdge("shop:1")
	visits := 0
	visitEveryEdge := func(want string) func() {
		return func() {
			for _, n := range slices.Repeat(s.Nodes, 10) {
				visits++
				Contains(t, s.answerOf(n), want)
			}
		}
	}
	ctx, interrupt := context.WithCancel(t.Context())
	whileWaiting := onText{"Waiting up to", func() {
		visitEveryEdge("shop:1")()
		interrupt()
	}}
	ErrorContains(t, s.deployAt(ctx, s.Nodes[0], "sick:2", atPort(8443), whileWaiting), "interrupted")

	// Machines that have passed serve the old port too, until all have.
	Check(t, s.deployAt(t.Context(), s.Nodes[0], "shop:3", atPort(8443), onText{"is ready", visitEveryEdge("shop:")}))
	Equal(t, "visits", visits, 4*20)
	for _, n := range s.Nodes {
		Contains(t, s.answerOf(n), "unknown_port")
	}
}

func TestAPartitionWithTwoDeploysHealsToOneRelease(t *testing.T) {
	s := startRelayedShop(t, 2)
	const config = "[http_service]\n"
	Check(t, s.deployAt(t.Context(), s.Nodes[0], "shop:1", config, io.Discard))
	s.awaitEveryEdge("shop:1")
	Eventually(t, "both nodes know the standby", func() bool {
		return !slices.ContainsFunc(s.Nodes, func(n *nodetest.Node) bool {
			app, err := n.Client.App(t.Context(), "shop")
			return err != nil || app.MachineCount < 2
		})
	})
	heal := s.Nodes[0].Isolate()
	for i, n := range s.Nodes {
		Eventually(t, n.Name+" is alone", func() bool {
			hosts, err := n.Client.Hosts(t.Context())
			return err == nil && slices.ContainsFunc(hosts, func(h api.Host) bool { return h.Status != api.HostOK })
		})
		Check(t, s.deployAt(t.Context(), n, fmt.Sprint("side:", i), config, io.Discard))
		Equal(t, "its side's version", s.answerOf(n), fmt.Sprint("side:", i))
	}
	heal()
	Eventually(t, "the loser's machine has become the winner's standby", func() bool { return s.summary() == "side:1 standby, side:1 started" })
	for _, n := range s.Nodes {
		Equal(t, "the version at "+n.Name, s.answerOf(n), "side:1")
	}
	Equal(t, "the releases", fmt.Sprint(s.releaseStatuses()), "[complete superseded complete]")
}

func TestAnEdgeThatHasLostAnAppsHostDoesNotDenyTheApp(t *testing.T) {
	s := startRelayedShop(t, 3)
	edge := s.Nodes[2]
	Check(t, edge.Client.Cordon(t.Context(), edge.Name, true))
	Check(t, s.deployAt(t.Context(), edge, "shop:1", "[wake]\nstandby = false\n[http_service]\n", io.Discard))
	for _, n := range s.Nodes {
		n.Stop()
	}
	Check(t, os.RemoveAll(filepath.Join(edge.Config.Dir, "heard"))) // as if it had been killed before it wrote that
	edge.Start()
	Contains(t, s.answerOf(edge), "503", "rouse hosts")
}

func TestARestartedEdgeDoesNotDenyAnAppThatHasNoRelease(t *testing.T) {
	s := startRelayedShop(t, 2)
	edge := s.Nodes[1]
	_, err := edge.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	Contains(t, s.answerOf(edge), "404")
	for _, n := range s.Nodes {
		n.Stop()
	}
	edge.Start()
	Contains(t, s.answerOf(edge), "503", "has yet to hear")
	s.Nodes[0].Start()
	s.awaitEveryEdge("404")
}

func TestADrainThatIsKilledAndRunAgainAddsNoMachine(t *testing.T) {
	for _, at := range []string{"takes the place of", "is ready", "Updating the standby"} {
		t.Run(at, func(t *testing.T) {
			s := startRelayedShop(t, 3)
			Check(t, s.deployAt(t.Context(), s.Nodes[0], "shop:1", "[http_service]\n", io.Discard))
			host := s.owned()[0].Host
			Check(t, s.options.Client.Cordon(t.Context(), host, true))
			killed := deploy.Evacuation{Options: s.options, Host: host}
			killed.Progress = onText{at, runtime.Goexit}
			finished := false
			var running sync.WaitGroup
			running.Go(func() {
				_ = killed.Run(t.Context())
				finished = true
			})
			running.Wait()
			Equal(t, "the first run finished", finished, false)
			Check(t, (&deploy.Evacuation{Options: s.options, Host: host}).Run(t.Context()))
			Equal(t, "the machines", s.summary(), "shop:1 standby, shop:1 started")
			s.awaitEveryEdge("shop:1")
		})
	}
}

func TestTheLoserOfTwoFirstDeploysIsToldThatTheAppIsBusy(t *testing.T) {
	s := startRelayedShop(t, 2)
	for round := range Repetitions(20, 200) {
		errs := make([]error, 2)
		var deploying sync.WaitGroup
		for i := range errs {
			deploying.Go(func() {
				errs[i] = s.deployAt(t.Context(), s.Nodes[i*(round%2)], fmt.Sprint("shop:", i), "[http_service]\n", io.Discard)
			})
		}
		deploying.Wait()
		for _, err := range errs {
			if err != nil && !errors.Is(err, deploy.ErrBusy) {
				t.Fatalf("round %d: %v", round, err)
			}
		}
		Check(t, s.options.Client.DeleteApp(t.Context(), "shop"))
		s.awaitEveryEdge("unknown_host")
	}
}
