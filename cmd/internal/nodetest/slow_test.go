package nodetest_test

import (
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const slowBoot = 600 * time.Millisecond

// slowShop is a shop whose app takes slowBoot to pass its check. /stream is an event stream that
// never ends, and /hang a request that ends with release.
type slowShop struct {
	shop
	release func()
}

func startSlowShop(t *testing.T, nodes int) slowShop {
	t.Parallel()
	released := make(chan struct{})
	c := nodetest.Start(t, nodes, func(spec *machine.Spec) hostdtest.Behavior {
		app := func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/stream":
				w.Header().Set("Content-Type", "text/event-stream")
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			case "/hang":
				<-released
			}
			_, _ = io.WriteString(w, spec.ID)
		}
		return hostdtest.Behavior{BootTime: slowBoot, Handler: http.HandlerFunc(app), ExitAtOnce: strings.HasPrefix(spec.Config.Image, "crash"), ExitCode: 7}
	})
	s := slowShop{shop{Cluster: c, t: t, options: deploy.Options{Client: c.Nodes[0].Client}}, sync.OnceFunc(func() { close(released) })}
	t.Cleanup(s.release)
	return s
}

// deploy deploys one machine. wake has the lines of the [wake] table.
func (s slowShop) deploy(image, wake string, progress io.Writer) error {
	dir := s.t.TempDir()
	config := "app = 'shop'\nkill_timeout = '5m'\n[http_service]\nauto_stop_machines = 'suspend'\n[[http_service.checks]]\npath = '/'\n[wake]\n" + wake
	WriteFiles(s.t, dir, map[string]string{"rouse.toml": config})
	app, err := appconfig.Load(filepath.Join(dir, "rouse.toml"), appconfig.Overrides{})
	Check(s.t, err)
	d := deploy.Deploy{Options: s.options, App: app, Dir: dir, Image: image}
	d.Progress = progress
	_, err = d.Run(s.t.Context())
	return err
}

// visitDuring returns what each visitor's Server-Timing said, and which machine answered.
func (s slowShop) visitDuring(act func() error) (timings, machines []string, err error) {
	done := make(chan error, 1)
	go func() { done <- act() }()
	for {
		answer, visitErr := visitor.Get(s.t.Context(), s.Nodes[0].HTTPAddr(), "shop.localhost", "/")
		if visitErr != nil {
			return nil, nil, errors.Join(visitErr, <-done)
		}
		timings = append(timings, answer.Timing)
		machines = append(machines, answer.Body)
		select {
		case err := <-done:
			return timings, slices.Compact(machines), err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func waitedForABoot(timings []string) bool {
	return slices.ContainsFunc(timings, func(timing string) bool { return strings.Contains(timing, "desc=stopped") })
}

// hold keeps a request to a path open, and returns once the first machine has it.
func (s slowShop) hold(path string, want machine.InFlight) {
	go func() { _, _ = visitor.Get(s.t.Context(), s.Nodes[0].HTTPAddr(), "shop.localhost", path) }()
	Eventually(s.t, "the machine has the request", func() bool { return s.machines()[0].InFlight == want })
}

func TestNoVisitorWaitsForABootInARollingDeploy(t *testing.T) {
	s := startSlowShop(t, 1)
	Check(t, s.deploy("shop:1", "", io.Discard))
	id := s.machines()[0].ID
	s.hold("/stream", machine.InFlight{Streams: 1})

	timings, machines, err := s.visitDuring(func() error { return s.deploy("shop:2", "", io.Discard) })
	Check(t, err)
	Equal(t, "a visitor waited for a boot", waitedForABoot(timings), false)
	Equal(t, "another machine has answered", len(machines) > 1, true)
	Equal(t, "the machines", s.summary(), "shop:2 started")
	Equal(t, "the machine", s.machines()[0].ID, id)
}

func TestAVersionThatFailsAsACoverChangesNoMachine(t *testing.T) {
	s := startSlowShop(t, 1)
	Check(t, s.deploy("shop:1", "", io.Discard))
	version := s.machines()[0].Version
	_, machines, err := s.visitDuring(func() error { return s.deploy("crash:2", "", io.Discard) })
	ErrorContains(t, err, "exited with code 7")
	Equal(t, "machines that answered", len(machines), 1)
	Equal(t, "the machines", s.summary(), "shop:1 started")
	Equal(t, "the version", s.machines()[0].Version, version)
}

func TestAnAppThatPromisesOneCopyGetsNoCoverAndWaitsForNoStream(t *testing.T) {
	s := startSlowShop(t, 1)
	const oneCopy = "standby = false"
	Check(t, s.deploy("shop:1", oneCopy, io.Discard))
	s.hold("/stream", machine.InFlight{Streams: 1})
	timings, machines, err := s.visitDuring(func() error { return s.deploy("shop:2", oneCopy, io.Discard) })
	Check(t, err) // kill_timeout is far longer than the visitors' budget
	Equal(t, "machines that answered", len(machines), 1)
	Equal(t, "a visitor waited for the boot", waitedForABoot(timings), true)
}

// onText calls act when a line with its text is written.
type onText struct {
	text string
	act  func()
}

func (o onText) Write(line []byte) (int, error) {
	if strings.Contains(string(line), o.text) {
		o.act()
	}
	return len(line), nil
}

func TestADrainSaysWhatItWaitsForAndTakesATimeout(t *testing.T) {
	s := startSlowShop(t, 2)
	Check(t, s.deploy("shop:1", "standby = false", io.Discard))
	old := s.machines()[0]
	s.hold("/hang", machine.InFlight{Requests: 1})
	Check(t, s.options.Client.Cordon(t.Context(), old.Host, true))
	said := false
	e := deploy.Evacuation{Options: s.options, Host: old.Host}
	e.DrainTimeout = 3 * time.Second
	e.Progress = onText{"Waiting up to 3s for machine " + old.ID + " to finish 1 request", func() { said = true }}
	began := time.Now()
	Check(t, e.Run(t.Context())) // the request never ends
	Equal(t, "it said what it waits for", said, true)
	Equal(t, "it waited", time.Since(began) > e.DrainTimeout, true)
	Equal(t, "the old machine is there", s.machines()[0].ID == old.ID, false)
}

func (s slowShop) standby() api.Machine {
	machines := s.machines()
	return machines[slices.IndexFunc(machines, func(m api.Machine) bool { return m.Config.IsStandby() })]
}

func TestAWarmStandbyIsSuspendedAfterEachDeployAndCoversItsPrimarysBoot(t *testing.T) {
	s := startSlowShop(t, 2)
	const warm = "standby = 'warm'\npatience = '10ms'" // so that the standby is wanted for the whole boot
	for _, image := range []string{"shop:1", "shop:2"} {
		Check(t, s.deploy(image, warm, io.Discard))
		Equal(t, "the standby after a deploy", s.standby().State, machine.Suspended)
		Contains(t, s.standby().Config.Image, image)
	}
	primary := s.machines()[0].ID
	_, machines, err := s.visitDuring(func() error {
		err := s.options.Client.Act(t.Context(), "shop", primary, client.Restart)
		time.Sleep(slowBoot)
		return err
	})
	Check(t, err)
	Equal(t, "the standby has answered", slices.Contains(machines, s.standby().ID), true)
	Eventually(t, "the standby is warm again", func() bool { return s.standby().State == machine.Suspended })
}
