//go:build linux

package hostd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"rouse/hostd/internal/logfile"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestMachinesAreAdopted(t *testing.T) {
	f := newFixture(t)
	running := f.machineIn(machine.Started)
	frozen := f.machineIn(machine.Started)
	runningPID := f.pid(running)
	frozenPID := f.pid(frozen)
	Check(t, f.Suspend(t.Context(), frozen))
	f.close()
	f.open()

	Equal(t, "the running machine's process", f.pid(running), runningPID)
	Equal(t, "the suspended machine's history", f.history(frozen), "launch start suspend")
	Equal(t, "its process state", ProcessState(frozenPID), "T")
	Check(t, f.Wake(t.Context(), frozen))
	Equal(t, "its process after a wake", f.pid(frozen), frozenPID)
}

func TestAnExitWhileTheDaemonIsDownIsLearned(t *testing.T) {
	f := newFixture(t)
	failing := f.machineIn(machine.Started)
	restarting := f.launch(f.config(nil))
	frozen := f.launch(f.config(nil))
	failingAddr := f.awaitReady(failing).Addr
	restartingAddr := f.awaitReady(restarting).Addr
	frozenPID := f.pid(frozen)
	Check(t, f.Suspend(t.Context(), frozen))
	f.close()
	exitWith(failingAddr, 42)
	exitWith(restartingAddr, 7)
	Check(t, syscall.Kill(frozenPID, syscall.SIGKILL))
	Eventually(t, "every supervisor has gone", func() bool { return len(ProcessesUsing(f.dir)) == 0 })
	f.open()

	Equal(t, "exit code", f.awaitState(failing, machine.Failed).LastExit.Code, 42)
	Equal(t, "exit code before the restart", f.awaitReady(restarting).LastExit.Code, 7)
	Equal(t, "signal", f.awaitState(frozen, machine.Stopped).LastExit.Signal, int(syscall.SIGKILL))
}

func TestLogsFlowWhileTheDaemonIsDown(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(map[string]string{"CHATTER": "2ms"}))
	seen := len(f.output(id))
	f.close()
	reader := logfile.NewReader(filepath.Join(f.dir, "machines", id, "logs"))
	written := 0
	Eventually(t, "more lines are on disk", func() bool {
		lines, err := reader.Next()
		Check(t, err)
		written += len(lines)
		return written > seen+100
	})
	f.open()
	lines := slices.DeleteFunc(f.output(id), func(line string) bool { return !strings.HasPrefix(line, "line ") })
	if len(lines) < 100 {
		t.Fatalf("got %d lines, want over 100", len(lines))
	}
	for i, line := range lines {
		if line != fmt.Sprint("line ", i+1) {
			t.Fatalf("line %d is %q", i+1, line)
		}
	}
}

func TestAMissingJournalIsNotReplaced(t *testing.T) {
	f := newFixture(t)
	f.machineIn(machine.Created)
	f.close()
	journalPath := filepath.Join(f.dir, "machines.db")
	Check(t, os.Rename(journalPath, journalPath+".away"))
	_, err := openHost(f.dir, nil)
	ErrorContains(t, err, journalPath, "is missing")
	Check(t, os.Rename(journalPath+".away", journalPath))
}

func TestMachinesGetNoneOfTheNodesEnvironment(t *testing.T) {
	f := newFixture(t)
	id := f.launch(f.config(map[string]string{"MINE": "yes", "PORT": "8080", "FLY_REGION": "forged"}))
	env := f.get(id, "/env")
	Contains(t, env, "MINE=yes", "FLY_MACHINE_ID="+id, "FLY_REGION=ams", "FLY_APP_NAME=app")
	allowed := []string{"MINE", "DIARY", "PORT", "PATH", "HOME", "TMPDIR", "ROUSE_SOCKET"}
	for variable := range strings.Lines(env) {
		name, _, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "FLY_") && !slices.Contains(allowed, name) {
			t.Errorf("the machine was given %s", name)
		}
	}
	pid := f.pid(id)
	supervisorEnv, err := os.ReadFile("/proc/" + strconv.Itoa(f.supervisorOf(id, pid)) + "/environ")
	Check(t, err)
	Equal(t, "the supervisor's environment", string(supervisorEnv), "GOMAXPROCS=2\x00")
	open, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/fd/*")
	for _, fd := range open {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target, f.dir) {
			t.Errorf("the machine inherited %s", target)
		}
	}
}
