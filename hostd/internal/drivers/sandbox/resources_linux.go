package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"rouse/hostd/internal/net/network"
	"rouse/hostd/internal/sys/cgroup"
	"rouse/hostd/internal/sys/filelock"
)

// The file's version and both names are a stored format, which running supervisors of earlier
// versions of Rouse also use.
const (
	resourcesVersion  = 1
	resourcesFile     = "holdings.json"
	resourcesLockFile = "holdings.lock"
)

// KernelResources lists what a run creates in the kernel that would remain if its supervisor were
// killed. The list is written to the machine's directory before anything is created, so the node can
// always clean up. The file is not synced, since a power cut also removes the resources. Mounts need no
// entry: they are in namespaces that end with the run's processes.
type KernelResources struct {
	Version  int              `json:"version"`
	Cgroup   cgroup.Group     `json:"cgroup"`
	Endpoint network.Endpoint `json:"port"`
}

// RunDir returns the directory for the files of a run in machineDir: runc's state, or a VMM's files and
// its snapshot. The directory is created and removed together with the run's KernelResources.
func RunDir(machineDir string) string { return filepath.Join(machineDir, "sandbox") }

// ReadKernelResources returns the resources recorded in machineDir, or the zero value if there are none.
func ReadKernelResources(machineDir string) (resources KernelResources) {
	if data, err := os.ReadFile(filepath.Join(machineDir, resourcesFile)); err == nil {
		_ = json.Unmarshal(data, &resources) // if the write was cut short, nothing had been created yet
	}
	return resources
}

// ResourceLock lets one process at a time create or free a machine's KernelResources.
type ResourceLock struct {
	machineDir string
	file       *os.File
}

func lockResources(machineDir string) (*ResourceLock, error) {
	file, err := filelock.Open(filepath.Join(machineDir, resourcesLockFile), os.O_CREATE)
	if err != nil {
		return nil, err
	}
	return &ResourceLock{machineDir: machineDir, file: file}, nil
}

// Acquire takes the machine's ResourceLock, and records the resources that the caller is about to create.
// It first frees whatever an earlier run left, unless the caller is resuming a snapshot, which needs its
// files and its tap device.
func (r KernelResources) Acquire(machineDir string, resuming bool) (*ResourceLock, error) {
	lock, err := lockResources(machineDir)
	if err != nil {
		return nil, err
	}
	if !resuming {
		err = lock.freeResources()
	}
	if err == nil {
		err = r.record(machineDir)
	}
	if err != nil {
		lock.Unlock()
		return nil, err
	}
	return lock, nil
}

// record writes the list and creates RunDir, unless the same list is already recorded.
func (r KernelResources) record(machineDir string) error {
	data, _ := json.Marshal(r) // these types always encode
	path := filepath.Join(machineDir, resourcesFile)
	if recorded, _ := os.ReadFile(path); bytes.Equal(recorded, data) {
		return nil
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return os.MkdirAll(RunDir(machineDir), 0o700)
}

// freeResources removes the recorded resources, and then RunDir and the record.
func (l *ResourceLock) freeResources() error {
	if recorded := ReadKernelResources(l.machineDir); recorded.Version != 0 {
		// Removing the cgroup kills the processes, which use everything else.
		cgroupErr := recorded.Cgroup.Remove()
		endpointErr := recorded.Endpoint.Remove()
		if err := errors.Join(cgroupErr, endpointErr); err != nil {
			return err
		}
	}
	dirErr := os.RemoveAll(RunDir(l.machineDir))
	fileErr := os.RemoveAll(filepath.Join(l.machineDir, resourcesFile))
	return errors.Join(dirErr, fileErr)
}

// FreeAndUnlock frees the machine's resources, and unlocks. After an error, the next Acquire tries again.
func (l *ResourceLock) FreeAndUnlock() error {
	defer l.Unlock()
	return l.freeResources()
}

// Unlock leaves the resources in place, for the next process that takes the lock.
func (l *ResourceLock) Unlock() { filelock.Unlock(l.file) }
