//go:build linux

package hostd

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestRestartPolicy(t *testing.T) {
	var (
		onFailure = machine.Restart{MaxRetries: 2}
		always    = machine.Restart{Policy: machine.RestartAlways}
		never     = machine.Restart{Policy: machine.RestartNo}
	)
	for _, c := range []struct {
		name     string
		policy   machine.Restart
		outcome  runOutcome
		next     machine.State
		failures int
	}{
		{"a crash", onFailure, runOutcome{code: 1}, machine.Restarting, 1},
		{"the last retry", onFailure, runOutcome{code: 1, failures: 1}, machine.Restarting, 2},
		{"out of retries", onFailure, runOutcome{code: 1, failures: 2}, machine.Failed, 3},
		{"a crash after a stable run", onFailure,
			runOutcome{code: 1, failures: 2, booted: true, lasted: time.Minute}, machine.Restarting, 1},
		{"a long boot that fails", onFailure, runOutcome{code: 1, failures: 2, lasted: time.Minute}, machine.Failed, 3},
		{"a clean exit", onFailure, runOutcome{booted: true, failures: 1}, machine.Stopped, 0},
		{"a clean exit before readiness", onFailure, runOutcome{}, machine.Failed, 1},
		{"always, on a clean exit", always, runOutcome{booted: true, failures: 50}, machine.Restarting, 51},
		{"never", never, runOutcome{code: 1, booted: true}, machine.Failed, 1},
		{"killed while suspended", always, runOutcome{code: 137, suspended: true}, machine.Stopped, 0},
	} {
		if next, failures := applyRestartPolicy(c.policy, c.outcome); next != c.next || failures != c.failures {
			t.Errorf("%s: got %s with %d failures, want %s with %d", c.name, next, failures, c.next, c.failures)
		}
	}
	for n, want := range map[int]time.Duration{1: 100 * time.Millisecond, 4: 800 * time.Millisecond, 1000: 10 * time.Second} {
		Equal(t, "back-off", backOff(n), want)
	}
}

func TestRestartsBackOffAndGiveUp(t *testing.T) {
	f := newFixture(t)
	crash := filepath.Join(t.TempDir(), "crash")
	Check(t, os.WriteFile(crash, nil, 0o600))
	config := f.config(map[string]string{"CRASH_FILE": crash})
	config.Restart.MaxRetries = 3
	status, err := f.Create(cluster.Order{App: "app", Config: config, Launch: true})
	Check(t, err)
	Equal(t, "exit code", f.awaitState(status.ID, machine.Failed).LastExit.Code, 3)
	Equal(t, "history", f.history(status.ID), "launch start exit start exit start exit start exit")

	events, err := f.Events(status.ID, 50)
	Check(t, err)
	slices.Reverse(events)
	for failure := 1; failure <= 3; failure++ {
		exit := events[2*failure]
		start := events[2*failure+1]
		if pause := time.Duration(start.Timestamp-exit.Timestamp+1) * time.Millisecond; pause < backOff(failure) {
			t.Errorf("restart %d came after %s, before its back-off of %s", failure, pause, backOff(failure))
		}
	}
	Check(t, os.Remove(crash))
	Check(t, f.Start(t.Context(), status.ID))
	f.awaitReady(status.ID)
}

func TestStopEndsARestartLoop(t *testing.T) {
	f := newFixture(t)
	config := f.config(map[string]string{"CRASH_FILE": "/"})
	config.Restart.Policy = machine.RestartAlways
	status, err := f.Create(cluster.Order{App: "app", Config: config, Launch: true})
	Check(t, err)
	f.awaitState(status.ID, machine.Restarting)
	Check(t, f.Stop(t.Context(), status.ID, machine.Stop{}))
	m, err := f.find(status.ID)
	Check(t, err)
	m.reconcile() // as a timer that had already fired would
	status, err = f.settled(status.ID)
	Check(t, err)
	Equal(t, "state", status.State, machine.Stopped)
}

func TestAMachineEndedByAShutdownComesBack(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(nil))
	supervisor := f.supervisorOf(id, f.pid(id))
	f.close()
	Check(t, syscall.Kill(supervisor, syscall.SIGTERM))
	Eventually(t, "the machine has ended", func() bool { return len(ProcessesUsing(f.dir)) == 0 })
	f.open()
	Equal(t, "exit code before the restart", f.awaitReady(id).LastExit.Code, 0)
}

func TestAMachineThatDiesWhileCommitsFailLeavesService(t *testing.T) {
	f := newFixture(t)
	id := f.machineIn(machine.Stopped)
	f.fault.Store(new(func(point string) error {
		if point == "commit" {
			return syscall.ENOSPC
		}
		return nil
	}))
	ErrorContains(t, f.Wake(t.Context(), id), "no space left")
	exitWith(f.awaitReady(id).Addr, 1)
	f.await(id, "not ready", func(s machine.Status) bool { return !s.Ready() })
	f.fault.Store(nil)
	f.awaitState(id, machine.Failed)
}

// supervisorOf returns the one user of a machine's directory that is not the app.
func (f *fixture) supervisorOf(id string, app ...int) int {
	f.t.Helper()
	users := ProcessesUsing(filepath.Join(f.dir, "machines", id))
	users = slices.DeleteFunc(users, func(pid int) bool { return slices.Contains(app, pid) })
	if len(users) != 1 {
		f.t.Fatalf("got supervisors %v, want one", users)
	}
	return users[0]
}

func TestAKilledSupervisorLeavesNoOrphanAndIsReplaced(t *testing.T) {
	f := newFixture(t)
	id, pids := f.launchTree()
	Check(t, syscall.Kill(f.supervisorOf(id, pids...), syscall.SIGKILL))
	restarted := f.await(id, "restarted", func(s machine.Status) bool { return s.LastExit != nil && s.Ready() })
	Contains(t, restarted.LastExit.String(), "supervisor was killed")
	for _, pid := range pids {
		Eventually(t, "the old processes are gone", func() bool { return ProcessState(pid) == "" })
	}
}
