// Package supervisor runs a machine under a small process of its own, which
// outlives the daemon. The supervisor is the parent and subreaper of the machine's
// processes, container or VMM: it keeps the logs, passes on commands, and stores the
// exit status. It is the daemon's own binary under another name, or a small one that it embeds.
//
// A machine's directory holds:
//
//	run.json      the latest run and its supervisor, which keeps the file locked
//	control.sock  how a later daemon reaches that supervisor
//	exit.json     how the last run ended or was parked, written before the lock is let go
//
// A parked run has no process. It is resumed at most once, since the supervisor that
// does so first removes exit.json, and never after a reboot, which could undo that.
package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"rouse/internal/model/machine"
)

const (
	// version covers the messages and both files. A supervisor keeps running
	// across an upgrade, so a daemon must speak every earlier version.
	version = 1

	processName = "rouse-supervisor"
	runName     = "run.json"
	socketName  = "control.sock"
	exitName    = "exit.json"
)

// Program is what a supervisor runs.
type Program struct {
	// Dir is the machine's directory, and Run the number of this run.
	Dir    string `json:"dir"`
	Run    uint64 `json:"run"`
	LogDir string `json:"log_dir"`
	// Resume goes on with a run that was parked.
	Resume bool `json:"resume,omitempty"`
	// Kind selects a workload, which alone reads Details.
	Kind    string          `json:"kind,omitempty"`
	Details json.RawMessage `json:"details,omitempty"`

	// WorkDir and the next three are for a tree of processes.
	WorkDir string   `json:"work_dir"`
	Args    []string `json:"args"`
	// Env is the whole environment, but for PORT, which the supervisor adds.
	Env []string `json:"env"`
	// Marker is an entry of Env that no other program has. It identifies the
	// processes that outlive a supervisor that was killed.
	Marker string `json:"marker"`

	// DieWithParent is set by the Launcher.
	DieWithParent bool `json:"tethered"`
}

type verb string

const (
	verbLaunch         verb = "launch"
	verbPrecreate      verb = "prime" // a launch that waits for a second, empty one
	verbSnapshot       verb = "park"
	verbCancelSnapshot verb = "stay" // cancels a park
	verbFreeze         verb = "freeze"
	verbThaw           verb = "thaw"
	verbSignal         verb = "signal"
	verbKill           verb = "kill"
)

// command goes from the daemon to a supervisor, as a line of JSON.
type command struct {
	Version int            `json:"version"`
	ID      uint64         `json:"id"`
	Verb    verb           `json:"verb"`
	Program *Program       `json:"program,omitempty"`
	Signal  machine.Signal `json:"signal,omitempty"`
}

type reportKind string

const (
	reportRunning      reportKind = "running" // opens every connection to a run
	reportPrecreated   reportKind = "primed"  // answers verbPrecreate
	reportAlreadyBegun reportKind = "taken"   // the run is, or was, another supervisor's
	reportFailed       reportKind = "refused" // the program could not be started
	reportDone         reportKind = "done"    // answers the command with the same ID
	reportExited       reportKind = "exited"  // closes every connection to a run
)

// report goes from a supervisor to the daemon, as a line of JSON.
type report struct {
	Version int        `json:"version"`
	Kind    reportKind `json:"kind"`
	ID      uint64     `json:"id,omitempty"`
	Run     uint64     `json:"run,omitempty"`
	// Frozen lists the processes of a frozen tree, parents first.
	Frozen      []int         `json:"frozen,omitempty"`
	Addr        string        `json:"addr,omitempty"`
	Snapshotted bool          `json:"parked,omitempty"`
	Error       string        `json:"error,omitempty"`
	Exit        *machine.Exit `json:"exit,omitempty"`
}

// record is the content of run.json and of exit.json.
type record struct {
	Version int    `json:"version"`
	Run     uint64 `json:"run"`
	PID     int    `json:"pid,omitempty"`
	Marker  string `json:"marker,omitempty"`
	BootID  string `json:"boot_id,omitempty"`
	Outcome
}

func (r record) resumable() bool { return r.Snapshot != nil && r.BootID == bootID() }

// readRecord returns the named file's record if it is about the given run.
func readRecord(dir, name string, run uint64) (r record, ok bool) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	// run.json is written over in place, so an older record's tail may follow.
	ok = err == nil && json.NewDecoder(bytes.NewReader(data)).Decode(&r) == nil && r.Run == run
	return r, ok
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

var errLocked = errors.New("a supervisor holds the machine")

// lockRun takes a machine's run lock, until the returned file is closed.
func lockRun(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, runName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errLocked
		}
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return file, nil
}

// withSocketPath calls use with a path to dir's control socket that fits in a
// socket address, however long dir is.
func withSocketPath(dir string, use func(path string) error) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), socketName))
}
