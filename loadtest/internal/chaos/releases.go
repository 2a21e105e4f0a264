package chaos

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

// binaries are the files that a node's own path can be linked to. They are hard links, since a
// node may resolve a symbolic link once, and then not see it change.
type binaries struct {
	// other is empty unless the cluster has mixed releases. broken exits at once.
	this, other, broken string
}

// collectBinaries puts the binaries into the run's directory, from which they can be linked.
func (e *experiment) collectBinaries() error {
	e.binaries = binaries{this: filepath.Join(e.Dir, "this-release"), broken: filepath.Join(e.Dir, "broken-release")}
	if err := os.WriteFile(e.binaries.broken, []byte("#!/bin/sh\nexit 1\n"), 0o700); err != nil {
		return err
	}
	if err := copyProgram(e.Executable, e.binaries.this); err != nil || e.OtherRelease == "" {
		return err
	}
	e.binaries.other = filepath.Join(e.Dir, "other-release")
	return copyProgram(e.OtherRelease, e.binaries.other)
}

func copyProgram(name, to string) error {
	from, err := exec.LookPath(name)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, program, 0o700)
}

// install puts a binary at the node's path, for its next start or upgrade.
func (n *node) install(binary string) error {
	path := n.Command[0]
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Link(binary, path)
}

// installRelease is for a node that is not running.
func (n *node) installRelease(from binaries, other bool) error {
	n.runsOther.Store(other)
	if other {
		return n.install(from.other)
	}
	return n.install(from.this)
}

func (n *node) runsThisRelease() bool { return !n.runsOther.Load() }

func (n *node) isEdgeOfThisRelease() bool { return n.isEdge && n.runsThisRelease() }

// switchRelease stops a node, and starts it with the release that it did not run.
func (f fault) switchRelease() (undo func() error, err error) {
	undo = func() error {
		if err := f.node.installRelease(f.experiment.binaries, f.node.runsThisRelease()); err != nil {
			return err
		}
		return f.node.restart()
	}
	return undo, f.node.Stop()
}
