package driver

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	versionPrefix = "version-"
	tmpPrefix     = "t-"
)

// LogDir is where a driver keeps the machine's output, in package logfile's
// format, whether or not the daemon runs.
func (m Machine) LogDir() string { return filepath.Join(m.Dir, "logs") }

// VersionDir is where a driver keeps what it prepared for this version.
func (m Machine) VersionDir() string { return filepath.Join(m.Dir, versionPrefix+m.Version) }

// TmpDir is like VersionDir, and short: the path of a Unix socket has to fit 107 bytes.
func (m Machine) TmpDir() string { return filepath.Join(m.Dir, tmpPrefix+m.Version[:6]) }

// Prune removes the directories of every version but this one.
func (m Machine) Prune() error {
	entries, err := os.ReadDir(m.Dir)
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(m.Dir, entry.Name())
		if strings.HasPrefix(name, versionPrefix) && path != m.VersionDir() || strings.HasPrefix(name, tmpPrefix) && path != m.TmpDir() {
			err = errors.Join(err, RemoveTree(path))
		}
	}
	return err
}

// RemoveTree also removes the read-only directories that some programs make.
func RemoveTree(root string) error {
	if os.RemoveAll(root) == nil {
		return nil
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // the removal reports what is still in the way
		}
		return nil
	})
	return os.RemoveAll(root)
}
