package sandbox

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"rouse/hostd/internal/net/network"
	"rouse/hostd/internal/sys/cgroup"
	"rouse/hostd/internal/sys/filelock"
)

const (
	holdingsVersion = 1
	holdingsName    = "holdings.json"
)

// KernelResources is what a run has that would outlast a killed supervisor. It is written down
// before it is taken, and without a sync, since none of it outlasts a power cut. Mounts
// need no entry: they are in namespaces that end with the run's processes.
type KernelResources struct {
	Version  int              `json:"version"`
	Group    cgroup.Group     `json:"cgroup"`
	Endpoint network.Endpoint `json:"port"`
}

// RunDir is for a run's files, which go with its holdings.
func RunDir(dir string) string { return filepath.Join(dir, "sandbox") }

// ReadKernelResources returns those of the machine in dir, or none.
func ReadKernelResources(dir string) (held KernelResources) {
	if data, err := os.ReadFile(filepath.Join(dir, holdingsName)); err == nil {
		_ = json.Unmarshal(data, &held) // one that was cut short stands for nothing yet
	}
	return held
}

// ResourceLock is the right to a machine's holdings, which one process has at a time.
type ResourceLock struct {
	dir  string
	lock *os.File
}

func lock(dir string) (*ResourceLock, error) {
	file, err := filelock.Open(filepath.Join(dir, "holdings.lock"), os.O_CREATE)
	return &ResourceLock{dir, file}, err
}

// Acquire records what a run is about to take. Unless it resumes, it first frees
// whatever an earlier one left.
func (held KernelResources) Acquire(dir string, resumes bool) (*ResourceLock, error) {
	hold, err := lock(dir)
	if err != nil {
		return nil, err
	}
	if !resumes {
		err = hold.sweep()
	}
	if err == nil {
		data, _ := json.Marshal(held) // its types cannot fail
		path := filepath.Join(dir, holdingsName)
		if known, _ := os.ReadFile(path); string(known) != string(data) {
			err = errors.Join(os.WriteFile(path, data, 0o600), os.MkdirAll(RunDir(dir), 0o700))
		}
	}
	if err != nil {
		hold.Unlock()
		return nil, err
	}
	return hold, nil
}

func (h *ResourceLock) sweep() error {
	if held := ReadKernelResources(h.dir); held.Version != 0 {
		// The processes go first, since they use the rest.
		if err := errors.Join(held.Group.Remove(), held.Endpoint.Remove()); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(RunDir(h.dir)), os.RemoveAll(filepath.Join(h.dir, holdingsName)))
}

// Free gives everything back. What fails is tried again before the next run.
func (h *ResourceLock) Free() error {
	defer h.Unlock()
	return h.sweep()
}

// Unlock leaves the holdings to the next process.
func (h *ResourceLock) Unlock() { filelock.Unlock(h.lock) }
