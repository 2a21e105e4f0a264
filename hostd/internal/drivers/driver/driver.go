// Package driver is the boundary between a host's operations and whatever runs
// its machines. A crash can repeat any call, so every call is safe to repeat.
// Calls for one machine never overlap.
package driver

import (
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
)

// Machine is one version of a machine, and the directory that is its alone.
type Machine struct {
	*machine.Spec
	Dir string
	// Volume is the file of its volume, if it has one.
	Volume string
	// Unseal opens its secrets, which a driver never writes to disk but as its files.
	Unseal func(label string, sealed []byte) ([]byte, error)
}

// Driver runs machines in a way that outlives the daemon.
type Driver interface {
	// Accept refuses, as machine.ErrInvalid, a config that cannot run here. The
	// host has its image.
	Accept(config *machine.Config) error
	// Prepare does all the slow work for a version, and disturbs no other.
	Prepare(ctx context.Context, m Machine) error
	// Expect says that the machine has been without a run since some time, so that
	// the driver can get the next one ready. It does not block.
	Expect(m Machine, run uint64, since time.Time)
	// Launch begins the run with the given number. If it has begun already,
	// Launch returns that instance, which may have exited.
	Launch(ctx context.Context, m Machine, run uint64) (Instance, error)
	// Launched reports whether an earlier daemon began the run. If it did not,
	// nothing that daemon set in motion will.
	Launched(m Machine, run uint64) (bool, error)
	// Adopt finds a run that an earlier daemon launched. One that has ended,
	// even without a trace, is returned as an instance that has exited.
	Adopt(ctx context.Context, m Machine, run uint64) (Instance, error)
	// Forget frees all that the driver has, outside its directory, for a machine
	// without a run.
	Forget(m Machine) error
	// Close frees the driver's own resources, and leaves instances running.
	Close()
}

// ErrCancelled ends a suspend that was called off. The instance runs on.
var ErrCancelled = errors.New("the suspend was cancelled")

// Instance is one run of a machine. Its commands do nothing once it has exited.
type Instance interface {
	// Addr is where the host reaches the machine's service.
	Addr() string
	// FoundSuspended reports whether Adopt found the instance suspended.
	FoundSuspended() bool
	// Suspend hurries once cancel is closed, and may then fail with ErrCancelled.
	Suspend(ctx context.Context, cancel <-chan struct{}) error
	// FreedMB returns how much of its memory a suspended instance has given back.
	FreedMB() int
	Resume(ctx context.Context) error
	// Signal resumes the instance if need be, and signals its main process. One
	// that is only a snapshot ends at once.
	Signal(ctx context.Context, signal machine.Signal) error
	// Kill ends every process of the instance.
	Kill(ctx context.Context) error
	// Exited is closed when no process is left; Exit is valid from then on.
	Exited() <-chan struct{}
	Exit() machine.Exit
	// Release lets go of the instance without ending it.
	Release()
}
