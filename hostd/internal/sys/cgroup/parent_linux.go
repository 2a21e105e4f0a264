// Package cgroup limits, freezes and ends machines, on cgroup v1 and v2. A machine's
// groups are in a scope of systemd's, or where there is none nest beneath the daemon's own.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const (
	// unified is the key of the v2 hierarchy, which has no controller's name.
	unified = ""
	// leaf is the group that the parent's own processes move into, since a v2 group has either processes or limited children.
	leaf = "rouse-node"
)

// Parent is the cgroup beneath which a daemon's machines' groups go.
type Parent struct {
	// dirs holds the parent's directory by controller.
	dirs map[string]string
	// path is the parent's name in the v2 hierarchy, and ownPath that of the daemon's own group.
	path, ownPath string

	mu sync.Mutex // guards keeper
	// keeper is set while the daemon has a claim on the scope.
	keeper *keeper
}

// Find returns the parent, and changes nothing.
func Find() (*Parent, error) {
	own, ownErr := os.ReadFile("/proc/self/cgroup")
	mounts, mountsErr := os.ReadFile("/proc/self/mountinfo")
	if err := errors.Join(ownErr, mountsErr); err != nil {
		return nil, err
	}
	t := parse(string(own), string(mounts))
	available := slices.Collect(maps.Keys(t.dirs))
	wanted := []string{"memory", "cpu", "pids", "freezer"}
	if t.V2() {
		offering := t.dirs[unified]
		if root, mounted := mountedAt(string(mounts), unified, "/"); mounted && underSystemd() {
			offering = root
			t.path = scopePath
			t.dirs = map[string]string{unified: filepath.Join(root, scopePath)}
		}
		available = strings.Fields(read(offering, "cgroup.controllers"))
		wanted = wanted[:3]
	}
	for _, controller := range wanted {
		if !slices.Contains(available, controller) {
			return nil, fmt.Errorf("this process's cgroup has no %s controller", controller)
		}
	}
	return t, nil
}

func parse(own, mounts string) *Parent {
	t := &Parent{dirs: map[string]string{}}
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		path := fields[2]
		if fields[1] == unified {
			if filepath.Base(path) == leaf {
				path = filepath.Dir(path)
			}
			t.path = path
			t.ownPath = path
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			if dir, mounted := mountedAt(mounts, controller, path); mounted {
				t.dirs[controller] = dir
			}
		}
	}
	return t
}

func mountedAt(mounts, controller, path string) (string, bool) {
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		place := strings.Fields(before)
		source := strings.Fields(after)
		if len(place) < 5 || len(source) < 3 {
			continue
		}
		has := source[0] == "cgroup2" && controller == unified || source[0] == "cgroup" && slices.Contains(strings.Split(source[2], ","), controller)
		if below, err := filepath.Rel(place[3], path); has && err == nil && filepath.IsLocal(below) {
			return filepath.Join(place[4], below), true
		}
	}
	return "", false
}

// V2 reports whether the controllers are in the unified hierarchy.
func (t *Parent) V2() bool { return t.dirs["memory"] == "" && t.dirs[unified] != "" }

// isScope reports whether the parent is a scope that systemd makes for machines, and not the daemon's own group.
func (t *Parent) isScope() bool { return t.path == scopePath }

// Claim lets the daemon make limited groups for machines, until Release. On v2 it moves the processes of the
// parent one level down, where the same limits hold for them.
func (t *Parent) Claim() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.claimLocked()
}

func (t *Parent) claimLocked() (err error) {
	if !t.V2() {
		return nil
	}
	if t.isScope() {
		if err := t.claimScope(); err != nil {
			return err
		}
	}
	dir := t.dirs[unified]
	for range 10 { // the processes may fork meanwhile
		if err = write(dir, "cgroup.subtree_control", "+memory +cpu +pids"); err == nil {
			return nil
		}
		if err := os.MkdirAll(filepath.Join(dir, leaf), 0o755); err != nil {
			return err
		}
		for _, pid := range strings.Fields(read(dir, "cgroup.procs")) {
			_ = write(filepath.Join(dir, leaf), "cgroup.procs", pid) // it may have exited
		}
	}
	return fmt.Errorf("enable the cgroup controllers: %w", err)
}

// Release ends the claim. Machines that run keep their groups.
func (t *Parent) Release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releaseLocked()
}

func (t *Parent) releaseLocked() {
	if t.keeper != nil {
		t.keeper.end()
		t.keeper = nil
	}
}

// MoveIn moves one of the daemon's children into the scope, if machines have one. Whatever ends the scope then
// signals that process too. A scope that has been stopped is made again.
func (t *Parent) MoveIn(pid int) error {
	if !t.isScope() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.moveToLeaf(pid); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t.releaseLocked()
	if err := t.claimLocked(); err != nil {
		return err
	}
	return t.moveToLeaf(pid)
}

func (t *Parent) moveToLeaf(pid int) error {
	return write(filepath.Join(t.dirs[unified], leaf), "cgroup.procs", strconv.Itoa(pid))
}

// Group returns a machine's group, which need not exist.
func (t *Parent) Group(id string) Group {
	name := "rouse-" + id
	g := Group{V2: t.V2(), Name: name, Dirs: map[string]string{}}
	for controller, dir := range t.dirs {
		g.Dirs[controller] = filepath.Join(dir, name)
	}
	if g.V2 {
		g.Name = filepath.Join(t.path, name)
	}
	return g
}

// LimitsSwap reports whether the kernel counts a group's swap.
func (t *Parent) LimitsSwap() bool {
	return t.V2() || read(t.dirs["memory"], "memory.memsw.limit_in_bytes") != ""
}

func read(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name)) // a group that has gone reads as empty
	return strings.TrimSpace(string(text))
}

// write does not use os.File, which would wait for ever on the EAGAIN that means "no more
// could be reclaimed".
func write(dir, name, value string) error {
	path := filepath.Join(dir, name)
	fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err == nil {
		defer syscall.Close(fd)
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			_, err = syscall.Write(fd, []byte(value))
		}
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}
