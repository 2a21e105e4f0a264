package supervisor

import (
	"context"
	"encoding/json"
	"syscall"
	"time"

	"rouse/hostd/internal/logfile"
	"rouse/internal/model/machine"
)

// Workload is what a supervisor runs: a tree of processes, a container or a VM. The supervisor calls
// Prepare, Start, Wait and Close in that order, and skips to Close after an error. All four run on a
// thread that lasts as long as the supervisor, so they may fork children with Pdeathsig.
type Workload interface {
	// Prepare does everything short of starting the app. Start may follow much later, or never.
	Prepare() error
	// Start starts the app, or resumes it from a snapshot, and returns the address of its service.
	Start() (addr string, err error)
	// Wait returns when the app has exited or has been snapshotted.
	Wait() Outcome
	// Signal signals the app's main process. Like Kill, it may be called from another goroutine
	// at any time after Start.
	Signal(syscall.Signal)
	// Kill ends all of the app's processes.
	Kill()
	// Close frees whatever the other methods have left, even if Prepare or Start failed halfway.
	Close()
}

// Snapshotter is a Workload that can save itself to disk and end, for a later supervisor to resume.
type Snapshotter interface {
	// Snapshot either succeeds and makes Wait return an Outcome with a Snapshot, or fails and leaves
	// the app running. It should fail soon after ctx is cancelled.
	Snapshot(ctx context.Context) error
}

// Outcome is how a supervisor's work ended: with the app's exit, or with a snapshot.
type Outcome struct {
	Exit machine.Exit `json:"exit,omitzero"`
	// Snapshot is whatever the Workload needs in order to resume. If it is set, the run has not ended.
	Snapshot json.RawMessage `json:"parked,omitempty"`
	// Durable is set if all of the snapshot is on disk, so that it can be resumed after a restart of the server.
	Durable bool `json:"durable,omitempty"`
}

// WorkloadConfig is what a new Workload gets from its supervisor.
type WorkloadConfig struct {
	Program
	Logs *logfile.Writer
	// SavedSnapshot is the previous supervisor's Outcome.Snapshot, if Program.Resume is set.
	SavedSnapshot json.RawMessage
}

// Kinds maps each Program.Kind to its Workload's constructor. The empty kind, a tree of processes, is built in.
type Kinds map[string]func(WorkloadConfig) (Workload, error)

// ExitOf returns the exit of an app that has just ended with the given status.
func ExitOf(status syscall.WaitStatus) machine.Exit {
	exit := machine.Exit{Code: status.ExitStatus(), ExitedAt: time.Now().UTC()}
	if status.Signaled() {
		exit.Code = 128 + int(status.Signal())
		exit.Signal = int(status.Signal())
	}
	return exit
}

// Failure returns the exit of a run that ended without a known exit status.
func Failure(reason string) machine.Exit {
	return machine.Exit{Code: -1, Error: reason, ExitedAt: time.Now().UTC()}
}
