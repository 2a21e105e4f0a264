package supervisor

import (
	"context"
	"encoding/json"
	"syscall"
	"time"

	"rouse/hostd/internal/logfile"
	"rouse/internal/model/machine"
)

// Workload is what a supervisor runs. Prepare, Start, Wait and Close are called in
// that order, on the thread whose end kills the supervisor's children.
type Workload interface {
	// Prepare does what can be done before the app is wanted.
	Prepare() error
	// Start returns the address of the app's service once its program runs.
	Start() (addr string, err error)
	// Wait returns when the app has exited or been parked.
	Wait() Outcome
	// Signal and Kill may be called at any time after Start.
	Signal(syscall.Signal)
	Kill()
	// Close frees what is left, however far the rest got.
	Close()
}

// Snapshotter is a workload that can save itself and end, for another supervisor to go on with.
type Snapshotter interface {
	// Snapshot either fails and leaves the app running, or makes Wait return.
	Snapshot(ctx context.Context) error
}

// Outcome is how a supervisor's work ended. With Parked, the run has not.
type Outcome struct {
	Exit machine.Exit `json:"exit,omitzero"`
	// Snapshot is what the workload needs in order to go on.
	Snapshot json.RawMessage `json:"parked,omitempty"`
}

// WorkloadConfig is what a workload is made of.
type WorkloadConfig struct {
	Program
	Logs *logfile.Writer
	// SavedSnapshot is from the Ending of a run that is being resumed.
	SavedSnapshot json.RawMessage
}

// Kinds makes workloads by Program.Kind. A tree of processes, with no kind, is built in.
type Kinds map[string]func(WorkloadConfig) (Workload, error)

// ExitOf describes a wait status.
func ExitOf(status syscall.WaitStatus) machine.Exit {
	exit := machine.Exit{Code: status.ExitStatus(), ExitedAt: time.Now().UTC()}
	if status.Signaled() {
		exit.Code = 128 + int(status.Signal())
		exit.Signal = int(status.Signal())
	}
	return exit
}

// Failure describes a run whose app's status is not known.
func Failure(reason string) machine.Exit {
	return machine.Exit{Code: -1, Error: reason, ExitedAt: time.Now().UTC()}
}
