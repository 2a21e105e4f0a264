// Package driver is the boundary between a host's operations and whatever runs its machines:
// plain processes, containers or VMs. A new driver implements Driver and Instance.
//
// A run is one start of a machine's process, up to its exit. Suspending and resuming do not end
// a run. The host numbers each machine's runs from 1, and an Instance stands for one run. A
// machine has at most one run at a time. The host calls a driver in this order:
//
//	a new machine or version   Accept, Prepare
//	a start                    Launch, which returns an Instance
//	while it runs              Instance.DialAgent and Usage
//	a sleep and a wake         Instance.Suspend, FreedMB, and later Resume
//	a stop                     Instance.Signal, and Kill if the app outlasts its timeout
//	the run has ended          Instance.Exit, Release, and Expect for the next run
//	an update or a destroy     Forget, once the last run has ended
//	the node shuts down        Release on every Instance, then Close
//	the node starts again      Adopt if the journal shows a run, and otherwise Launched
//
// Every driver must keep three promises:
//
//   - A run outlives the node's process. While the node is down, the app keeps running, its output
//     keeps going to Machine.LogDir, and its exit status is stored for Adopt to find. Package
//     supervisor does all of that for the drivers here.
//   - Every call is safe to repeat, because the node may crash at any point and then repeats the
//     step that it had not recorded as done.
//   - A context ends at the call's timeout, or is cancelled when the node shuts down. The call should
//     then return soon. At a shutdown it may leave its work running, for the next node to adopt.
//
// In return, the host never overlaps two calls that act on one machine. Calls for different
// machines do overlap, and Instance.Exited, DialAgent, Usage and Release may be called from any goroutine.
package driver

import (
	"context"
	"errors"
	"net"
	"time"

	"rouse/internal/model/machine"
)

// Machine is one version of a machine, with what a driver needs in order to run that version.
type Machine struct {
	*machine.Spec
	// Dir is for this machine's files alone, and is the same for all its versions. The driver
	// creates the directory, and the host removes it when the machine is destroyed.
	Dir string
	// Volume is the path of the ext4 file to mount as the machine's volume, or empty for none.
	Volume string
	// OpenVolume must precede each launch, resume or other mount of Volume. If the volume is tracked, the
	// run has to mount it through package volumeserver, and the server runs at least until release.
	// OpenVolume may be called from any goroutine, and for a machine without a volume.
	OpenVolume func() (tracked bool, release func(), err error)
	// Unseal decrypts a secret. Drivers use it through Environment and Files. A driver must
	// not write a secret to disk, except as one of the files that Files returns.
	Unseal func(label string, sealed []byte) ([]byte, error)
}

// Driver runs machines of one kind.
type Driver interface {
	// Accept returns a machine.ErrInvalid that tells the owner what to change, if this driver
	// cannot run the config. The config's image is already in the host's store. Accept changes
	// nothing.
	Accept(config *machine.Config) error

	// Prepare does the slow work that all runs of a version share, such as unpacking the image,
	// so that Launch is quick. The result belongs in m.VersionDir and must survive a power cut.
	// An older version of the machine may be running meanwhile, and must not be disturbed.
	Prepare(ctx context.Context, m Machine) error

	// Expect is a hint that the machine has been stopped since the given time, and that its next
	// run will have the given number. A driver may get that run ready in the background, or do
	// nothing. Expect must not block, and must not start the app.
	Expect(m Machine, run uint64, since time.Time)

	// Launch starts the run with the given number, and returns once the app's process exists.
	// The app need not be listening yet. A number is launched at most once: if the run has begun
	// before, even under an earlier node, Launch returns an Instance for that run, which may have
	// exited already. The host records an error as the run's exit, and shows it to the owner.
	Launch(ctx context.Context, m Machine, run uint64) (Instance, error)

	// Launched reports whether the run has begun, even if it has ended since. A restarted node
	// asks, because a wake launches a run before the journal records it. An answer of false is
	// final: no Launch that the earlier node left in progress may begin the run afterwards.
	Launched(m Machine, run uint64) (bool, error)

	// Adopt returns an Instance for a run that an earlier node launched, and leaves the run as it
	// is, running or suspended. A run that has ended is not an error, even if no trace of it is
	// left: its Instance has Exited closed already, and Exit says as much as is known.
	Adopt(ctx context.Context, m Machine, run uint64) (Instance, error)

	// Forget frees everything outside m.Dir that the driver still has for the machine, such as
	// cgroups, network interfaces and what Expect got ready. The machine has no run, and may never
	// have been prepared. Another version of the machine may be launched afterwards.
	Forget(m Machine) error

	// Close frees the driver's own resources when the node shuts down. Runs keep running.
	Close()
}

// ErrCancelled is the error of a Suspend that was cancelled in time: the app is still running.
var ErrCancelled = errors.New("the suspend was cancelled")

// ErrNoAgent is the error of a DialAgent for a run that began under release 1.0.0.
var ErrNoAgent = machine.Errorf(machine.ErrPrecondition, "the machine was started by an earlier release of Rouse: restart it to get into it")

// Instance is one run of a machine. The app can exit at any moment, so Suspend, Resume, Signal
// and Kill must do nothing and return nil once the run has ended.
type Instance interface {
	// Addr returns the "ip:port" at which the host reaches the app's service. The address stays
	// the same for the whole run.
	Addr() string

	// FoundSuspended reports whether the run was suspended when Adopt found it. The host asks
	// only right after Adopt, to learn of a wake that the journal does not show.
	FoundSuspended() bool

	// Suspend stops the app from using the CPU, keeps its memory's contents for Resume, and
	// returns when that is done. Suspending a suspended run succeeds.
	//
	// The host closes cancel when a request is waiting for the machine. Suspend should then return
	// as soon as it can: nil if the run is suspended, or ErrCancelled if the app is running.
	// After any other error the host calls Resume.
	Suspend(ctx context.Context, cancel <-chan struct{}) error

	// FreedMB returns how much of the machine's memory the last Suspend gave back to the server.
	// The host offers that memory to other machines.
	FreedMB() int

	// Resume lets a suspended app run again, and does nothing to an app that is running. Requests
	// are waiting, so Resume should be fast. After an error the host kills the run, and launches
	// the next.
	Resume(ctx context.Context) error

	// Signal sends a signal to the app's main process, and does not wait for an exit. A frozen
	// app is thawed first, so that it can handle the signal. A run that exists only as a snapshot
	// is not restored: it ends at once, with exit code 0.
	Signal(ctx context.Context, signal machine.Signal) error

	// Kill ends every process of the run, suspended or not. It may return before Exited is closed.
	Kill(ctx context.Context) error

	// DialAgent returns a connection for one channel into the running app's machine. Package
	// agent has the other end. Nothing that comes from it may be trusted.
	DialAgent(ctx context.Context) (net.Conn, error)

	// Usage measures the running app's memory, its CPU time and its volume.
	Usage(ctx context.Context) (machine.Usage, error)

	// Exited returns a channel that is closed when the run has ended and none of its processes is
	// left, so that the next run can be launched. A suspend does not close the channel.
	Exited() <-chan struct{}

	// Exit returns how the run ended. It is valid only after Exited is closed.
	Exit() machine.Exit

	// Release frees the Instance's connections and goroutines, and leaves the run as it is. The
	// host calls it after the exit and when the node shuts down, so possibly twice.
	Release()
}
