// Package driver is the boundary between a host's operations and whatever runs
// its machines. A crash can repeat any call, so every call is safe to repeat.
// Calls for one machine never overlap.
package driver

import (
	"context"
	"path/filepath"

	"rouse/internal/machine"
)

// Machine is one version of a machine, and the directory that is its alone.
type Machine struct {
	*machine.Spec
	Dir string
}

// LogDir is where a driver keeps the machine's output, in package logfile's
// format, whether or not the daemon runs.
func (m Machine) LogDir() string { return filepath.Join(m.Dir, "logs") }

// Driver runs machines in a way that outlives the daemon.
type Driver interface {
	// Accept refuses, as machine.ErrInvalid, a config that cannot run here.
	Accept(config *machine.Config) error
	// Prepare does all the slow work for a version, and disturbs no other.
	Prepare(ctx context.Context, m Machine) error
	// Launch begins the run with the given number. If it has begun already,
	// Launch returns that instance, which may have exited.
	Launch(ctx context.Context, m Machine, run uint64) (Instance, error)
	// Launched reports whether an earlier daemon began the run. If it did not,
	// nothing that daemon set in motion will.
	Launched(m Machine, run uint64) (bool, error)
	// Adopt finds a run that an earlier daemon launched. One that has ended,
	// even without a trace, is returned as an instance that has exited.
	Adopt(ctx context.Context, m Machine, run uint64) (Instance, error)
	// Prune removes what was prepared for every version but this one.
	Prune(m Machine) error
	// Remove removes all that the machine has, its directory included.
	Remove(m Machine) error
	// Close frees the driver's own resources, and leaves instances running.
	Close()
}

// Instance is one run of a machine. Its commands do nothing once it has exited.
type Instance interface {
	// Addr is where the host reaches the machine's service.
	Addr() string
	// FoundSuspended reports whether Adopt found the instance suspended.
	FoundSuspended() bool
	Suspend(ctx context.Context) error
	Resume(ctx context.Context) error
	// Signal resumes the instance if need be, and signals its main process.
	Signal(ctx context.Context, signal machine.Signal) error
	// Kill ends every process of the instance.
	Kill(ctx context.Context) error
	// Exited is closed when no process is left; Exit is valid from then on.
	Exited() <-chan struct{}
	Exit() machine.Exit
	// Release lets go of the instance without ending it.
	Release()
}
