//go:build linux

package hostd

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/fake"
	"rouse/hostd/internal/logfile"
	"rouse/internal/base/tasks"
	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/machine"
)

// contractApp describes one app twice: as the test app's command and environment, for the
// process driver, and as a behavior, for the fake.
type contractApp struct {
	command  []string
	env      map[string]string
	behavior fake.Behavior
}

var (
	healthyApp      = contractApp{command: testapp.Command}
	crashingApp     = contractApp{testapp.Command, map[string]string{"CRASH_FILE": "/"}, fake.Behavior{ExitAtOnce: true, ExitCode: 3}}
	stubbornApp     = contractApp{testapp.Command, map[string]string{"EXIT_DELAY": "1h"}, fake.Behavior{IgnoreSignals: true}}
	notListeningApp = contractApp{testapp.Command, map[string]string{"HOLD_FILE": "/"}, fake.Behavior{NeverListen: true}}
	missingApp      = contractApp{[]string{"./missing"}, nil, fake.Behavior{LaunchError: errors.New("./missing does not exist")}}
)

var contractCases = []struct {
	name string
	app  contractApp
	run  func(t *testing.T, c *contract)
}{
	{"a process needs a command", healthyApp, func(t *testing.T, c *contract) {
		Check(t, c.driver.Accept(&c.machine.Config))
		err := c.driver.Accept(&machine.Config{Image: c.machine.Config.Image})
		Equal(t, "refused as invalid", errors.Is(err, machine.ErrInvalid), true)
	}},
	{"a run is launched once", healthyApp, func(t *testing.T, c *contract) {
		Equal(t, "launched before", c.launched(1), false)
		first := c.launchServing(1)
		Contains(t, c.get(first, "/env"), "FLY_MACHINE_ID="+c.machine.ID)
		first.Release()
		Equal(t, "launched after", c.launched(1), true)
		Equal(t, "address after a repeated launch", c.launch(1).Addr(), first.Addr())
	}},
	{"a suspended run answers when it resumes", healthyApp, func(t *testing.T, c *contract) {
		run := c.launchServing(1)
		Check(t, run.Suspend(t.Context(), nil))
		Eventually(t, "the run stops answering", func() bool { return !answers(run) })
		Check(t, run.Resume(t.Context()))
		c.get(run, "/")
	}},
	{"a signal ends a suspended run", healthyApp, func(t *testing.T, c *contract) {
		run := c.launchServing(1)
		Check(t, run.Suspend(t.Context(), nil))
		Check(t, run.Signal(t.Context(), "SIGTERM"))
		Equal(t, "exit code", c.awaitExit(run).Code, 0)
		Equal(t, "the next run is launched", c.launched(2), false)
		c.launchServing(2)
	}},
	{"a run that ignores signals can be killed", stubbornApp, func(t *testing.T, c *contract) {
		run := c.launchServing(1)
		Check(t, run.Signal(t.Context(), "SIGTERM"))
		c.get(run, "/")
		Check(t, run.Kill(t.Context()))
		exit := c.awaitExit(run)
		Equal(t, "exit code and signal", [2]int{exit.Code, exit.Signal}, [2]int{137, 9})
	}},
	{"an exit is kept and logged, and ends all commands", crashingApp, func(t *testing.T, c *contract) {
		run := c.launch(1)
		Equal(t, "exit code", c.awaitExit(run).Code, 3)
		Check(t, run.Suspend(t.Context(), nil))
		Check(t, run.Resume(t.Context()))
		Check(t, run.Signal(t.Context(), "SIGTERM"))
		Check(t, run.Kill(t.Context()))
		run.Release()
		Equal(t, "exit code after adoption", c.awaitExit(c.adoptFirstRun()).Code, 3)

		lines, err := logfile.NewReader(c.machine.LogDir()).Next()
		Check(t, err)
		Equal(t, "the log begins the run", machine.BeginsRun(lines[0].Text), true)
		Equal(t, "the log ends the run", machine.EndsRun(lines[len(lines)-1].Text), true)
	}},
	{"a released run is adopted as it was", healthyApp, func(t *testing.T, c *contract) {
		c.launchServing(1).Release()
		run := c.adoptFirstRun()
		Equal(t, "found suspended", run.FoundSuspended(), false)
		Check(t, run.Suspend(t.Context(), nil))
		run.Release()
		run = c.adoptFirstRun()
		Equal(t, "found suspended after a suspend", run.FoundSuspended(), true)
		Check(t, run.Resume(t.Context()))
		c.get(run, "/")
	}},
	{"a run that left no trace has exited", healthyApp, func(t *testing.T, c *contract) {
		Contains(t, c.awaitExit(c.adoptFirstRun()).Error, "server restarted")
	}},
	{"a run need not listen", notListeningApp, func(t *testing.T, c *contract) {
		run := c.launch(1)
		_, err := visitor.Get(t.Context(), run.Addr(), "app", "/")
		ErrorContains(t, err, "connection refused")
		Equal(t, "exited", tasks.Over(run.Exited()), false)
	}},
	{"a launch can fail", missingApp, func(t *testing.T, c *contract) {
		_, err := c.driver.Launch(t.Context(), c.machine, 1)
		ErrorContains(t, err, "./missing", "does not exist")
	}},
}

// The fake may stand in for a real driver only as long as both pass the same cases.
func TestDriverContract(t *testing.T) {
	for _, test := range contractCases {
		t.Run("process/"+test.name, func(t *testing.T) {
			f := newFixture(t)
			test.run(t, newContract(t, f.drivers.byName[machine.Process], f.image, test.app))
		})
		t.Run("fake/"+test.name, func(t *testing.T) {
			t.Parallel()
			d := fake.New(func(*machine.Spec) fake.Behavior { return test.app.behavior })
			test.run(t, newContract(t, d, machine.BundlePrefix+"sha256:0", test.app))
		})
	}
}

// contract is a driver with one prepared machine. Its runs are killed when the test ends.
type contract struct {
	t       *testing.T
	driver  driver.Driver
	machine driver.Machine
}

func newContract(t *testing.T, d driver.Driver, image string, app contractApp) *contract {
	spec := &machine.Spec{
		ID:      machine.NewID(),
		App:     "app",
		Version: machine.NewVersion(),
		Config:  machine.Config{Image: image, Init: machine.Init{Cmd: app.command}, Env: app.env},
	}
	noVolume := func() (bool, func(), error) { return false, func() {}, nil }
	c := &contract{t: t, driver: d, machine: driver.Machine{Spec: spec, Dir: filepath.Join(TempDir(t), spec.ID), OpenVolume: noVolume}}
	Check(t, d.Prepare(t.Context(), c.machine))
	return c
}

func (c *contract) launch(number uint64) driver.Instance {
	c.t.Helper()
	run, err := c.driver.Launch(c.t.Context(), c.machine, number)
	Check(c.t, err)
	c.t.Cleanup(func() {
		run.Release()
		last, err := c.driver.Adopt(context.Background(), c.machine, number)
		Check(c.t, err)
		defer last.Release()
		Check(c.t, last.Kill(context.Background()))
		c.awaitExit(last)
	})
	return run
}

func (c *contract) launchServing(number uint64) driver.Instance {
	c.t.Helper()
	run := c.launch(number)
	Eventually(c.t, "the run answers", func() bool { return answers(run) })
	return run
}

func (c *contract) adoptFirstRun() driver.Instance {
	c.t.Helper()
	run, err := c.driver.Adopt(c.t.Context(), c.machine, 1)
	Check(c.t, err)
	c.t.Cleanup(run.Release)
	return run
}

func (c *contract) launched(number uint64) bool {
	c.t.Helper()
	launched, err := c.driver.Launched(c.machine, number)
	Check(c.t, err)
	return launched
}

func (c *contract) awaitExit(run driver.Instance) machine.Exit {
	c.t.Helper()
	Eventually(c.t, "the run has exited", func() bool { return tasks.Over(run.Exited()) })
	return run.Exit()
}

func (c *contract) get(run driver.Instance, path string) string {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	answer, err := visitor.Get(ctx, run.Addr(), "app", path)
	Check(c.t, err)
	return answer.Body
}

// answers reports whether a run answers a request promptly.
func answers(run driver.Instance) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
	defer cancel()
	_, err := visitor.Get(ctx, run.Addr(), "app", "/")
	return err == nil
}
