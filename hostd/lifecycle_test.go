//go:build linux

package hostd

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestMachineLife(t *testing.T) {
	f := newFixture(t)
	ctx := t.Context()
	id := f.launch(f.config(nil))
	first := f.pid(id)
	Equal(t, "count", f.get(id, "/count"), "1")

	Check(t, f.Suspend(ctx, id))
	Equal(t, "process state while suspended", ProcessState(first), "T")
	Check(t, f.Wake(ctx, id))
	Equal(t, "count after a resume", f.get(id, "/count"), "2")

	Check(t, f.Stop(ctx, id, machine.Stop{}))
	Equal(t, "process state after a stop", ProcessState(first), "")
	Check(t, f.Start(ctx, id))
	Equal(t, "count after a cold start", f.get(id, "/count"), "1")

	Check(t, f.Restart(ctx, id, machine.Stop{}))
	last := f.pid(id)
	Equal(t, "history", f.history(id), "launch start suspend start exit stop start exit restart start")

	if err := f.Destroy(ctx, id, false); !errors.Is(err, machine.ErrPrecondition) {
		t.Errorf("destroying a started machine without force: got %v", err)
	}
	Check(t, f.Destroy(ctx, id, true))
	Equal(t, "process state after a destroy", ProcessState(last), "")
	Equal(t, "files left", len(f.files(id)), 0)
	f.close()
	f.open()
	Equal(t, "machines after a restart", len(f.List("app")), 0)
}

func TestEveryCommandInEveryRestingState(t *testing.T) {
	const refused machine.State = "refused"
	commands := map[string]func(f *fixture, id string) error{
		"start":   func(f *fixture, id string) error { return f.Start(f.t.Context(), id) },
		"wake":    func(f *fixture, id string) error { return f.Wake(f.t.Context(), id) },
		"suspend": func(f *fixture, id string) error { return f.Suspend(f.t.Context(), id) },
		"stop":    func(f *fixture, id string) error { return f.Stop(f.t.Context(), id, machine.Stop{}) },
		"restart": func(f *fixture, id string) error { return f.Restart(f.t.Context(), id, machine.Stop{}) },
		"update": func(f *fixture, id string) error {
			_, err := f.Update(f.t.Context(), id, machine.Update{Config: f.config(nil)})
			return err
		},
	}
	for from, exceptions := range map[machine.State]map[string]machine.State{
		machine.Created:   {"suspend": refused, "stop": machine.Created},
		machine.Started:   {"suspend": machine.Suspended},
		machine.Suspended: {"suspend": machine.Suspended},
		machine.Stopped:   {"suspend": refused},
		machine.Failed:    {"suspend": refused, "stop": machine.Failed},
	} {
		t.Run(string(from), func(t *testing.T) {
			f := newFixture(t)
			for name, command := range commands {
				want := machine.Started
				if name == "stop" || name == "update" {
					want = machine.Stopped
				}
				if exception, ok := exceptions[name]; ok {
					want = exception
				}
				id := f.machineIn(from)
				err := command(f, id)
				got, _ := f.Get(id)
				if errors.Is(err, machine.ErrPrecondition) && got.State == from {
					got.State = refused
					err = nil
				}
				Check(t, err)
				Equal(t, "state after "+name, got.State, want)
			}
		})
	}
}

func (f *fixture) machineIn(state machine.State) string {
	f.t.Helper()
	config := f.config(nil)
	config.Restart.Policy = machine.RestartNo
	if state == machine.Created {
		status, err := f.Create(cluster.Order{App: "app", Config: config})
		Check(f.t, err)
		return status.ID
	}
	id := f.launch(config)
	switch state {
	case machine.Suspended:
		Check(f.t, f.Suspend(f.t.Context(), id))
	case machine.Stopped:
		Check(f.t, f.Stop(f.t.Context(), id, machine.Stop{}))
	case machine.Failed:
		exitWith(f.awaitReady(id).Addr, 1)
	default:
	}
	f.awaitState(id, state)
	return id
}

func TestConcurrentStartsLaunchOnce(t *testing.T) {
	f := newFixture(t)
	id := f.machineIn(machine.Created)
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			wakeErr := f.Wake(t.Context(), id)
			startErr := f.Start(t.Context(), id)
			if err := errors.Join(wakeErr, startErr); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	f.awaitReady(id)
	Equal(t, "boots", len(f.diary.Entries("boot")), 1)
}

func TestWakeWaitsForNoCommit(t *testing.T) {
	for _, from := range []machine.State{machine.Stopped, machine.Suspended} {
		t.Run(string(from), func(t *testing.T) {
			f := newFixture(t)
			id := f.machineIn(from)
			served := make(chan struct{})
			f.fault.Store(new(func(point string) error {
				if point == "commit" {
					select {
					case <-served:
					case <-t.Context().Done():
						return t.Context().Err()
					}
				}
				return nil
			}))
			woke := make(chan error, 1)
			go func() { woke <- f.Wake(t.Context(), id) }()
			Equal(t, "answer while every commit is blocked", f.get(id, "/x"), "/x")
			close(served)
			Check(t, <-woke)
		})
	}
}

func TestSleepIgnoresAStaleDecision(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(nil))
	stale := f.awaitReady(id).Epoch
	Check(t, f.Restart(t.Context(), id, machine.Stop{}))
	Check(t, f.Sleep(t.Context(), id, stale, machine.AutostopStop))
	Check(t, f.Sleep(t.Context(), id, f.awaitReady(id).Epoch, machine.AutostopSuspend))
	Equal(t, "history", f.history(id), "launch start exit restart start suspend")
}

func TestStopSendsTheSignalAndKillsAtTheTimeout(t *testing.T) {
	f := newFixture(t)
	config := f.config(map[string]string{"EXIT_DELAY": "1h"})
	config.Stop = machine.Stop{Signal: "SIGUSR1", Timeout: machine.Duration(time.Hour / 20)}
	id := f.launch(config)
	pid := f.pid(id)
	Check(t, f.Suspend(t.Context(), id)) // a frozen program must still get its signal

	stopped := make(chan error, 1)
	go func() { stopped <- f.Stop(t.Context(), id, machine.Stop{}) }()
	Eventually(t, "the app has its signal", func() bool { return len(f.diary.Entries("signal")) == 1 })
	Equal(t, "signal", f.diary.Entries("signal")[0], syscall.SIGUSR1.String())
	Equal(t, "state within the timeout", f.awaitState(id, machine.Stopping).State, machine.Stopping)
	Check(t, syscall.Kill(pid, syscall.SIGKILL))
	Check(t, <-stopped)

	Check(t, f.Start(t.Context(), id))
	f.awaitReady(id)
	Check(t, f.Stop(t.Context(), id, machine.Stop{Timeout: machine.Duration(50 * time.Millisecond)}))
	exit := f.awaitState(id, machine.Stopped).LastExit
	if exit.Signal != int(syscall.SIGKILL) || !exit.RequestedStop {
		t.Errorf("got exit %+v, want a requested kill", exit)
	}
}

// The script leaves a child, and an orphan in a session of its own.
const treeScript = `#!/bin/sh
sleep 1000 & echo "child $!" >> "$DIARY"
(setsid sleep 1000 & echo "child $!" >> "$DIARY")
exec ./testapp testapp
`

func (f *fixture) launchTree() (id string, pids []int) {
	f.t.Helper()
	FindProgram(f.t, "setsid")
	config := f.config(nil)
	config.Image = f.upload(map[string]string{"run": treeScript})
	config.Init.Cmd = []string{"./run"}
	id = f.launch(config)
	for _, entry := range f.diary.Entries("child") {
		pid, _ := strconv.Atoi(entry)
		pids = append(pids, pid)
	}
	Equal(f.t, "children", len(pids), 2)
	return id, append(pids, f.pid(id))
}

func TestTheWholeProcessTreeIsFrozenAndEnded(t *testing.T) {
	f := newFixture(t)
	id, pids := f.launchTree()
	states := func() (all string) {
		for _, pid := range pids {
			all += ProcessState(pid)
		}
		return all
	}
	Check(t, f.Suspend(t.Context(), id))
	Eventually(t, "all are frozen", func() bool { return states() == "TTT" })
	Check(t, f.Start(t.Context(), id))
	Eventually(t, "all are thawed", func() bool { return states() == "SSS" })
	Check(t, f.Stop(t.Context(), id, machine.Stop{}))
	Equal(t, "states after a stop", states(), "")
}

func TestUpdateReplacesFilesAndConfig(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(map[string]string{"COLOUR": "red"}))
	before := f.awaitReady(id)
	next := f.config(map[string]string{"COLOUR": "blue"})
	next.Image = f.upload(map[string]string{"greeting": "bonjour"})

	_, err := f.Update(t.Context(), id, machine.Update{Version: "some other version", Config: next, Launch: true})
	if !errors.Is(err, machine.ErrPrecondition) {
		t.Errorf("updating from the wrong version: got %v", err)
	}
	after, err := f.Update(t.Context(), id, machine.Update{Version: before.Version, Config: next, Launch: true})
	Check(t, err)
	Contains(t, f.get(id, "/env"), "COLOUR=blue", "FLY_MACHINE_VERSION="+after.Version)
	greeting, err := os.ReadFile("/proc/" + strconv.Itoa(f.pid(id)) + "/cwd/greeting")
	Check(t, err)
	Equal(t, "file", string(greeting), "bonjour")
	if slices.Contains(f.files(id), "version-"+before.Version) {
		t.Error("the old version's files are still there")
	}
}
