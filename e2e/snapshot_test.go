//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func (s subject) sleepsOnDisk() {
	s.wantMemory(func() {
		s.act(client.Suspend)
		s.awaitHoldings(s.id, holdings{interfaces: 1})
		Equal(s.t, "MB of the host's memory in use", s.usedMB(), 0)
	})
}

func (s subject) knowsTheTime() {
	s.act(client.Suspend)
	time.Sleep(3 * time.Second) // for which the guest's clock stands still
	asked := time.Now()
	milliseconds, err := strconv.ParseInt(s.ask("time"), 10, 64)
	Check(s.t, err)
	if told := time.UnixMilli(milliseconds); told.Before(asked.Add(-time.Second)) || told.After(time.Now().Add(time.Second)) {
		s.t.Errorf("asked from %s to %s, the guest said %s", asked, time.Now(), told)
	}
}

func (s subject) snapshotFile(name string) string {
	for _, pattern := range []string{"qemu", "*/*/root"} {
		if paths, _ := filepath.Glob(filepath.Join(s.dir(), "sandbox", pattern, name)); len(paths) == 1 {
			return paths[0]
		}
	}
	s.t.Fatalf("the snapshot has no file %q", name)
	return ""
}

func (s subject) survivesBadSnapshots() {
	for _, spoil := range []func() error{
		func() error { return os.Remove(s.snapshotFile("state")) },
		func() error { return os.Truncate(s.snapshotFile("memory"), 1<<20) },
	} {
		s.wantBoot(func() {
			s.act(client.Suspend)
			Check(s.t, spoil())
		})
		Eventually(s.t, "the start is recorded", func() bool { return s.machine().Events[0].Type == "start" })
		Contains(s.t, s.events("exit")[0].Request.Exit.Error, "snapshot could not be resumed")
	}
}

// resumesOnce takes the host's log back to before a resume, as a crash would, and
// leaves the snapshot's files as they were then.
func (s subject) resumesOnce() {
	s.wantBoot(func() {
		s.act(client.Suspend)
		path := filepath.Join(s.StateDir(), "machines.db")
		var log []byte
		var err error
		s.restartNode(func() { log, err = os.ReadFile(path) })
		Check(s.t, err)
		s.count()
		s.restartNode(func() {
			Check(s.t, syscall.Kill(supervisorOf(s.t, s.dir()), syscall.SIGKILL))
			Check(s.t, os.WriteFile(path, log, 0o600))
		})
	})
	// Had the driver only noticed changed files, the reason would be another.
	Eventually(s.t, "the start is recorded", func() bool { return s.machine().Events[0].Type == "start" })
	Contains(s.t, s.events("exit")[0].Request.Exit.Error, "supervisor was killed")
}

// cancelsSuspend slows a snapshot to four minutes, and sees that it is never finished.
func (s subject) cancelsSuspend() {
	flags := s.Flags
	withRate := func(rate string) {
		s.act(client.Suspend) // the rate is that of the VMM's start
		s.restartNode(func() { s.Flags = append(slices.Clone(flags), "--snapshot-mb-per-second", rate) })
		s.get("/")
	}
	suspendSlowly := func() (wait func() answer) {
		api := s.Client
		wait = background(func() answer {
			if err := api.Act(s.t.Context(), s.name, s.id, client.Suspend); err != nil {
				return answer{body: err.Error()}
			}
			return answer{}
		})
		Eventually(s.t, "the snapshot is being written", func() bool {
			files, _ := filepath.Glob(filepath.Join(s.dir(), "sandbox", "*", "state"))
			jailed, _ := filepath.Glob(filepath.Join(s.dir(), "sandbox", "*", "*", "root", "state"))
			return s.machine().State == machine.Suspending && len(files)+len(jailed) > 0
		})
		return wait
	}
	s.wantMemory(func() {
		withRate("64")
		wait := suspendSlowly()
		s.restartNode(func() { wait() })
		s.await(machine.Suspended)
	})
	s.wantMemory(func() {
		withRate("1")
		for range 3 {
			wait := suspendSlowly()
			s.get("/")
			Equal(s.t, "the suspend's error", wait().body, "")
			Equal(s.t, "the state after it", s.events("suspend")[0].Status, machine.Started)
		}
	})
	s.restartNode(func() { s.Flags = flags })
	s.act(client.Restart)
}
