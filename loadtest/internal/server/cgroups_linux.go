package server

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// cgroupPrefix and a machine's id make the name of its cgroup.
	cgroupPrefix = "rouse-"
)

// removeCgroups ends the machines' cgroups, as a real power cut would: the node's record of them is not
// synced. Only through its cgroup can a runc that was halfway through a boot be found. The error
// is EBUSY while a process that has been killed is still there.
func removeCgroups(machines []string) (err error) {
	_ = filepath.WalkDir(cgroupRoot, func(path string, entry fs.DirEntry, walkErr error) error {
		if walkErr != nil || !entry.IsDir() {
			return nil // cgroups come and go during the walk
		}
		id, isMachines := strings.CutPrefix(entry.Name(), cgroupPrefix)
		if !isMachines || !slices.Contains(machines, id) {
			return nil
		}
		err = errors.Join(err, removeCgroup(path))
		return fs.SkipDir
	})
	return err
}

func removeCgroup(dir string) error {
	pids, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // a cgroup that has gone has none
	for _, text := range strings.Fields(string(pids)) {
		if pid, _ := strconv.Atoi(text); pid > 0 {
			Process{PID: pid}.Kill()
		}
	}
	// On cgroup v1 a frozen process ends only once it is thawed. Other cgroups have no such file.
	_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
	if err := os.Remove(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
