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

	"rouse/hostd/internal/sys/proctree"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// The supervisor's files in a machine's directory.
const (
	runFile       = "run.json"
	exitFile      = "exit.json"
	socketFile    = "control.sock"
	channelSocket = "channel.sock"
)

// record is the content of run.json, which has PID and Marker, or of exit.json, which has the Outcome.
type record struct {
	Version int    `json:"version"`
	Run     uint64 `json:"run"`
	PID     int    `json:"pid,omitempty"`
	Marker  string `json:"marker,omitempty"`
	BootID  string `json:"boot_id,omitempty"`
	Outcome
}

// resumable reports whether the record has a snapshot that is whole: one that is durable, or was
// taken since the server last booted.
func (r record) resumable() bool { return r.Snapshot != nil && (r.Durable || r.BootID == bootID()) }

// removeOutcome removes exit.json for good, so that no power cut brings back a snapshot whose disks have since changed.
func removeOutcome(dir string) error {
	if err := os.Remove(filepath.Join(dir, exitFile)); err != nil {
		return err
	}
	return durable.SyncDir(dir)
}

// bootID returns a string that changes at each boot of the server.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

// readLatestRecord returns the record in the named file, whichever run it describes.
func readLatestRecord(dir, name string) (r record, err error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return r, err
	}
	// run.json is overwritten in place, so the tail of a longer record may follow. Unlike
	// json.Unmarshal, a Decoder ignores that tail.
	err = json.NewDecoder(bytes.NewReader(data)).Decode(&r)
	return r, err
}

// readRecord returns the record in the named file, and whether the record describes the given run.
func readRecord(dir, name string, run uint64) (r record, ok bool) {
	r, err := readLatestRecord(dir, name)
	return r, err == nil && r.Run == run
}

// writeOutcome replaces exit.json durably.
func writeOutcome(dir string, run uint64, outcome Outcome) error {
	data, err := json.Marshal(record{Version: version, Run: run, BootID: bootID(), Outcome: outcome})
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, exitFile), data)
}

// recoverOutcome works out what became of a run whose supervisor is gone. If the supervisor was
// killed, the main process died with it, and recoverOutcome kills the run's other processes.
func recoverOutcome(dir string, run uint64) (exit machine.Exit, snapshotted bool) {
	stored, found := readRecord(dir, exitFile, run)
	if found && (stored.Snapshot == nil || stored.resumable()) {
		return stored.Exit, stored.resumable()
	}
	begun, found := readRecord(dir, runFile, run)
	if found && begun.BootID == bootID() {
		proctree.KillOrphans(begun.PID, begun.Marker)
		return Failure("its supervisor was killed"), false
	}
	exit = Failure("its server restarted")
	exit.Interrupted = true
	return exit, false
}

var errLocked = errors.New("another supervisor has locked the machine")

// lockRun opens and locks run.json, or returns errLocked without waiting. The caller unlocks the
// file with filelock.Unlock.
func lockRun(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, runFile), os.O_RDWR|os.O_CREATE, 0o600)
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
