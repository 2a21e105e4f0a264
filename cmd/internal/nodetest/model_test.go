package nodetest_test

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	modelMaxHeld = 3
	modelConfig  = "[wake]\nmax_held = 3\nwaiting_page = '300ms'\n[http_service]\nauto_stop_machines = 'suspend'\n" +
		"[[http_service.checks]]\npath = '/health'\n[deploy]\nstrategy = '%s'\n"
)

// model is a cluster with one app, and what its owner knows that it should serve.
type model struct {
	shop
	random *rand.Rand
	// version is the image of the last deploy that passed, or empty while the app does not exist.
	version string
	deploys int
	// bootsWait keeps machines from becoming ready.
	bootsWait atomic.Bool
}

// Each seed is a random series of steps, some of them two at once. After each, every edge must
// serve what the model says, from one machine of the owner's.
func TestFeaturesCrossedAtRandomKeepToTheModel(t *testing.T) {
	for seed := range uint64(Repetitions(3, 24)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := &model{random: rand.New(rand.NewPCG(seed, 17))}
			c := nodetest.StartWith(t, nodetest.Setup{Nodes: 3, BehaviorOf: m.behaviorOf, Relayed: true})
			m.shop = shop{Cluster: c, t: t, options: deploy.Options{Client: c.Nodes[0].Client, Progress: io.Discard}}
			steps := []struct {
				name string
				take func()
			}{
				{"deploy", m.deployWell}, {"failed deploy", m.deployBadly}, {"drain", m.drain}, {"destroy", m.destroy},
				{"wake", m.sleepAndWake}, {"full line", m.fillTheLine}, {"failover", m.failOver}, {"upgrade", m.upgrade},
			}
			for range Repetitions(10, 20) {
				step := steps[m.random.IntN(len(steps))]
				if m.version == "" {
					step = steps[0]
				}
				t.Log(step.name)
				step.take()
				m.check()
				if t.Failed() {
					return
				}
			}
		})
	}
}

func (m *model) behaviorOf(spec *machine.Spec) hostdtest.Behavior {
	if strings.HasPrefix(spec.Config.Image, "crash") {
		return hostdtest.Behavior{ExitAtOnce: true, ExitCode: 1}
	}
	behavior := versionOf(spec)
	app := behavior.Handler
	var ready atomic.Bool
	behavior.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !ready.Load() && m.bootsWait.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		ready.Store(true)
		app.ServeHTTP(w, r)
	})
	return behavior
}

func (m *model) anyNode() *nodetest.Node { return m.Nodes[m.random.IntN(len(m.Nodes))] }

func (m *model) check() {
	if m.version == "" {
		m.awaitEveryEdge("unknown_host")
		return
	}
	Eventually(m.t, "the owner has one machine, and the standby rests", func() bool {
		busy := func(other api.Machine) bool {
			return other.Config.IsStandby() && !other.State.Asleep() || other.HostStatus != api.HostOK
		}
		return len(m.owned()) == 1 && !slices.ContainsFunc(m.machines(), busy)
	})
	for _, n := range m.Nodes {
		Equal(m.t, "the version at "+n.Name, m.answerOf(n), m.version)
	}
}

// underTraffic visits every edge while act runs. Each visitor must get one of the versions.
func (m *model) underTraffic(act func(), versions ...string) {
	var over atomic.Bool
	var visiting sync.WaitGroup
	for _, n := range m.Nodes {
		addr := n.HTTPAddr()
		visiting.Go(func() {
			for m.version != "" && !over.Load() {
				if _, got := m.request(addr); !slices.Contains(versions, got) {
					m.t.Errorf("a visitor of %s got %q, and not one of %q", n.Name, got, versions)
					return
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	act()
	over.Store(true)
	visiting.Wait()
}

// request returns the Rouse-Error and the body of a GET. fields alternates names and values.
func (m *model) request(addr string, fields ...string) (code, body string) {
	req, _ := http.NewRequestWithContext(m.t.Context(), http.MethodGet, "http://"+addr, nil)
	req.Host = "shop.localhost"
	req.Close = true
	for field := range slices.Chunk(fields, 2) {
		req.Header.Set(field[0], field[1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return "no answer", err.Error()
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.Header.Get("Rouse-Error"), string(text)
}

func (m *model) deployImage(name string) (image string, err error) {
	m.deploys++
	image = fmt.Sprint(name, ":", m.deploys)
	config := fmt.Sprintf(modelConfig, []string{"rolling", "bluegreen", "canary"}[m.random.IntN(3)])
	through := m.anyNode()
	m.underTraffic(func() { err = m.deployAt(m.t.Context(), through, image, config, io.Discard) }, m.version, image)
	return image, err
}

func (m *model) deployWell() {
	image, err := m.deployImage("shop")
	Check(m.t, err)
	m.version = image
}

func (m *model) deployBadly() {
	_, err := m.deployImage("crash")
	ErrorContains(m.t, err, "exited with code 1")
}

func (m *model) drain() {
	host := m.owned()[0].Host
	Check(m.t, m.options.Client.Cordon(m.t.Context(), host, true))
	m.underTraffic(func() { Check(m.t, (&deploy.Evacuation{Options: m.options, Host: host}).Run(m.t.Context())) }, m.version)
	Check(m.t, m.options.Client.Cordon(m.t.Context(), host, false))
	Equal(m.t, "the machine is still on the drained host", m.owned()[0].Host == host, false)
}

func (m *model) destroy() {
	Check(m.t, m.anyNode().Client.DeleteApp(m.t.Context(), "shop"))
	m.version = ""
}

func (m *model) sleepAndWake() {
	action := []client.Action{client.Suspend, client.Stop}[m.random.IntN(2)]
	Check(m.t, m.options.Client.Act(m.t.Context(), "shop", m.owned()[0].ID, action))
}

// fillTheLine sends more visitors than max_held to a machine that is booting, and perhaps upgrades a node meanwhile.
func (m *model) fillTheLine() {
	m.bootsWait.Store(true)
	Check(m.t, m.options.Client.Act(m.t.Context(), "shop", m.owned()[0].ID, client.Stop))
	addr := m.anyNode().HTTPAddr()
	const browser, navigation = "Sec-Fetch-Mode", "navigate"
	code, _ := m.request(addr, browser, navigation)
	Equal(m.t, "what a browser gets while the line has room", code, "waking")

	const visitors = modelMaxHeld + 2
	answers := make(chan string, visitors)
	for range visitors {
		go func() {
			code, body := m.request(addr)
			answers <- cmp.Or(code, body)
		}()
	}
	for range visitors - modelMaxHeld {
		Equal(m.t, "what a visitor beyond max_held gets", <-answers, "too_many_held")
	}
	code, _ = m.request(addr, browser, navigation)
	Equal(m.t, "what a browser gets while the line is full", code, "too_many_held")
	if m.random.IntN(2) == 0 {
		m.anyNode().Upgrade()
	}
	m.bootsWait.Store(false)
	for range modelMaxHeld {
		Equal(m.t, "what a held visitor gets", <-answers, m.version)
	}
}

func (m *model) failOver() {
	lost := m.Named(m.owned()[0].Host)
	for _, n := range m.Nodes {
		Eventually(m.t, n.Name+" knows the standby", func() bool {
			machines, err := n.Client.Machines(m.t.Context(), "shop")
			return err == nil && slices.ContainsFunc(machines, func(other api.Machine) bool { return other.Config.IsStandby() })
		})
	}
	heal := lost.Isolate()
	for _, n := range m.Nodes {
		Equal(m.t, "the version at "+n.Name+" without the primary's host", m.answerOf(n), m.version)
	}
	heal()
	m.AwaitHosts()
}

func (m *model) upgrade() { m.underTraffic(m.anyNode().Upgrade, m.version) }
