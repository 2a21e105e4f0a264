//go:build linux

package hostd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// crashPlan tells a child daemon what to do, and where to kill itself.
type crashPlan struct {
	Dir, ID   string
	Operation operationName
	Config    machine.Config
	Point     string
}

func crashingDaemonMain() {
	var plan crashPlan
	if json.Unmarshal([]byte(os.Getenv("CRASH_PLAN")), &plan) != nil {
		return
	}
	h, err := openHost(plan.Dir, func(point string) error {
		if point == plan.Point {
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		return nil
	})
	switch ctx := context.Background(); {
	case err != nil:
	case strings.HasSuffix(plan.Point, "volume/format"):
		_, err = h.CreateVolume("app", "data", 1)
	case strings.HasSuffix(plan.Point, "volume/erase"):
		_, err = h.DestroyVolume("app", plan.ID)
	default:
		switch plan.Operation {
		case opCreate:
			_, err = h.Create(cluster.Order{App: "app", Config: plan.Config, Launch: true})
		case opStart:
			err = h.Start(ctx, plan.ID)
		case opWake:
			err = h.Wake(ctx, plan.ID)
		case opSuspend:
			err = h.Suspend(ctx, plan.ID)
		case opStop:
			err = h.Stop(ctx, plan.ID, machine.Stop{})
		case opRestart:
			err = h.Restart(ctx, plan.ID, machine.Stop{})
		case opUpdate:
			_, err = h.Update(ctx, plan.ID, machine.Update{Config: plan.Config, Launch: true})
		case opDestroy:
			err = h.Destroy(ctx, plan.ID, true)
		case opExit, opExtend, opRemount, opMove:
		}
	}
	fmt.Println("the daemon never reached the point:", err)
	os.Exit(1)
}

type crashCase struct {
	operation operationName
	from      machine.State // empty for a create
	// skips is a step that this starting state does not need.
	skips string
	want  machine.State
	// boots is how often the app is run in all, and history the events that the operation adds.
	boots   int
	history string
}

var crashCases = []crashCase{
	{opCreate, "", "", machine.Started, 1, "launch start"},
	{opStart, machine.Stopped, "resume", machine.Started, 2, "start"},
	{opStart, machine.Suspended, "launch", machine.Started, 1, "start"},
	{opWake, machine.Stopped, "resume", machine.Started, 2, "start"},
	{opWake, machine.Suspended, "launch", machine.Started, 1, "start"},
	{opSuspend, machine.Started, "", machine.Suspended, 1, "suspend"},
	{opStop, machine.Started, "", machine.Stopped, 1, "exit stop"},
	{opStop, machine.Suspended, "", machine.Stopped, 1, "exit stop"},
	{opRestart, machine.Started, "", machine.Started, 2, "exit restart start"},
	{opUpdate, machine.Started, "", machine.Started, 2, "exit update start"},
	{opDestroy, machine.Started, "", machine.Destroyed, 1, ""},
}

// The steps come from the definitions, so a new step is covered without a
// change here. The daemon is a real process, and dies by SIGKILL.
func TestCrashOnBothSidesOfEveryStep(t *testing.T) {
	for _, c := range crashCases {
		op, _ := c.operation.definition()
		for _, s := range slices.DeleteFunc(op.steps, func(s step) bool { return s.name == c.skips }) {
			for _, side := range []string{"before", "after"} {
				point := fmt.Sprintf("%s %s/%s", side, c.operation, s.name)
				t.Run(fmt.Sprintf("%s from %s", point, c.from), func(t *testing.T) {
					expected := c
					if c.operation == opWake && side == "before" {
						// Nothing was done or promised, so the machine sleeps on.
						expected.want = c.from
						expected.boots = 1
						expected.history = ""
					}
					testCrash(t, expected, point)
				})
			}
		}
	}
}

func TestALaunchThatACrashInterruptsHasItsRoomBeforeItsAdoption(t *testing.T) {
	for operation, point := range map[operationName]string{opWake: "after wake/launch", opStart: "before start/launch"} {
		t.Run(point, func(t *testing.T) {
			f := newFixture(t)
			f.machineIn(machine.Stopped)
			id := f.machineIn(machine.Stopped)
			f.close()
			runCrashingDaemon(t, crashPlan{Dir: f.dir, Operation: operation, ID: id, Point: point})

			var err error
			f.Host, err = Open(testOptions(f.dir, nil))
			Check(t, err)
			used, _ := f.capacity.Usage()
			f.Recover()
			Equal(t, "what is reserved", used, machine.Guest{}.Needs())
		})
	}
}

func testCrash(t *testing.T, c crashCase, point string) {
	f := newFixture(t)
	plan := crashPlan{Dir: f.dir, Operation: c.operation, Config: f.config(map[string]string{"VERSION": "new"}), Point: point}
	var earlier string
	if c.from != "" {
		plan.ID = f.machineIn(c.from)
		earlier = f.history(plan.ID)
	}
	f.close()
	runCrashingDaemon(t, plan)
	f.open()

	id := plan.ID
	if c.from == "" {
		id = f.List("app")[0].ID
	}
	// f.settled would finish the operation itself, so first wait for recovery to do that.
	Eventually(t, "recovery has finished the operation", func() bool {
		events, err := f.Events(id, 50)
		Check(t, err)
		if c.want == machine.Destroyed {
			return len(events) == 0
		}
		return len(events) == len(strings.Fields(earlier+" "+c.history))
	})
	status, err := f.settled(id)
	if c.want == machine.Destroyed {
		if !errors.Is(err, machine.ErrNotFound) || len(f.files(id)) > 0 {
			t.Errorf("got %v and files %v, want no machine and no files", err, f.files(id))
		}
		Equal(t, "its output is kept", len(f.output(id)) > 0, c.boots > 0)
	} else {
		Check(t, err)
		Equal(t, "state", status.State, c.want)
		Equal(t, "history", f.history(id), strings.TrimSpace(earlier+" "+c.history))
		Equal(t, "versions on disk", strings.Count(strings.Join(f.files(id), " "), "version-"), 1)
	}
	if c.want == machine.Started {
		env := f.get(id, "/env")
		Equal(t, "runs the new config", strings.Contains(env, "VERSION=new"), c.operation == opCreate || c.operation == opUpdate)
	}

	boots := f.diary.Entries("boot")
	Equal(t, "boots", len(boots), c.boots)
	for i, boot := range boots {
		pid, _ := strconv.Atoi(boot)
		state := ProcessState(pid)
		newest := i == len(boots)-1
		Equal(t, "process "+boot+" is alive", state != "", newest && (c.want == machine.Started || c.want == machine.Suspended))
		Equal(t, "process "+boot+" is frozen", state == "T", newest && c.want == machine.Suspended)
	}
}

func runCrashingDaemon(t *testing.T, plan crashPlan) {
	t.Helper()
	encoded, err := json.Marshal(plan)
	Check(t, err)
	self, err := os.Executable()
	Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	daemon := exec.CommandContext(ctx, self)
	daemon.Env = append(os.Environ(), "CRASH_PLAN="+string(encoded))
	output, err := daemon.CombinedOutput()
	if err == nil || err.Error() != "signal: killed" || ctx.Err() != nil {
		t.Fatalf("the daemon did not crash as planned: %v: %s", err, output)
	}
}
