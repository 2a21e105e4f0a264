package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"syscall"
	"testing"

	. "rouse/internal/lab/testenv"
)

const counterKind = "counter"

// counter is a Workload with no process, whose whole state is how often it has been snapshotted.
// Its address shows that count. Its Details say whether a snapshot lasts until it is cancelled.
type counter struct {
	snapshots int
	slow      bool
	outcome   chan Outcome
}

func newCounter(config WorkloadConfig) (Workload, error) {
	c := &counter{slow: string(config.Details) == "true", outcome: make(chan Outcome, 1)}
	if config.Resume {
		return c, json.Unmarshal(config.SavedSnapshot, &c.snapshots)
	}
	return c, nil
}

func (c *counter) Prepare() error         { return nil }
func (c *counter) Start() (string, error) { return fmt.Sprint("snapshots:", c.snapshots), nil }
func (c *counter) Wait() Outcome          { return <-c.outcome }
func (c *counter) Kill()                  { c.Signal(syscall.SIGKILL) }
func (c *counter) Close()                 {}

func (c *counter) Signal(signal syscall.Signal) {
	c.outcome <- Outcome{Exit: ExitOf(syscall.WaitStatus(signal))}
}

func (c *counter) Snapshot(ctx context.Context) error {
	if c.slow {
		<-ctx.Done()
		return ctx.Err()
	}
	c.outcome <- Outcome{Snapshot: json.RawMessage(strconv.Itoa(c.snapshots + 1))}
	return nil
}

// snapshotted launches a counter and snapshots it, and returns the program that resumes it.
func (f *fixture) snapshotted() Program {
	program := f.shell("")
	program.Kind = counterKind
	handle := f.launch(program)
	Check(f.t, handle.Snapshot(f.ctx))
	Equal(f.t, "snapshotted", handle.Snapshotted(), true)
	program.Resume = true
	return program
}

func TestASnapshotIsResumedOnce(t *testing.T) {
	f := newFixture(t)
	resume := f.snapshotted()
	Equal(t, "snapshotted, as a later node finds it", f.attach(1).Snapshotted(), true)
	resumed := f.launch(resume)
	Equal(t, "the state after the resume", resumed.Addr(), "snapshots:1")

	Check(t, resumed.Kill(f.ctx))
	f.awaitExit(resumed)
	Equal(t, "the signal that a second resume finds", f.awaitExit(f.launch(resume)).Signal, int(syscall.SIGKILL))
}

func TestADiscardedSnapshotIsNotResumed(t *testing.T) {
	f := newFixture(t)
	resume := f.snapshotted()
	Check(t, DiscardSnapshot(f.dir, 1, Failure("discarded")))
	Equal(t, "the exit", f.awaitExit(f.launch(resume)).Error, "discarded")
}

func TestASnapshotIsNotResumedAfterAReboot(t *testing.T) {
	f := newFixture(t)
	resume := f.snapshotted()
	for _, name := range []string{runFile, exitFile} {
		stored, err := readLatestRecord(f.dir, name)
		Check(t, err)
		stored.BootID = "an earlier boot"
		data, err := json.Marshal(stored)
		Check(t, err)
		WriteFiles(t, f.dir, map[string]string{name: string(data)})
	}
	Equal(t, "the exit", f.awaitExit(f.launch(resume)).Error, "its server restarted")
}

func TestACancelledSnapshotLeavesTheWorkloadRunning(t *testing.T) {
	f := newFixture(t)
	program := f.shell("")
	program.Kind = counterKind
	program.Details = json.RawMessage("true")
	handle := f.launch(program)
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	ErrorContains(t, handle.Snapshot(ended), "snapshot", "canceled")

	Check(t, handle.CancelSnapshot(f.ctx))
	Equal(t, "snapshotted", handle.Snapshotted(), false)
	Check(t, handle.Signal(f.ctx, "SIGTERM"))
	Equal(t, "the signal", f.awaitExit(handle).Signal, int(syscall.SIGTERM))
}
