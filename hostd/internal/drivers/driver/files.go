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

// LogDir is where a driver keeps the machine's output, in package logfile's format, even while the
// node is down.
func (m Machine) LogDir() string { return filepath.Join(m.Dir, "logs") }

// VersionDir is where a driver keeps what it prepared for this version.
func (m Machine) VersionDir() string { return filepath.Join(m.Dir, versionPrefix+m.Version) }

// TmpDir is for this version's temporary files. Its name is short because apps create Unix sockets
// there, and a socket's path has to fit in 107 bytes.
func (m Machine) TmpDir() string { return filepath.Join(m.Dir, tmpPrefix+m.Version[:6]) }

// Prune removes the directories of every other version of the machine.
func (m Machine) Prune() error {
	entries, err := os.ReadDir(m.Dir)
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(m.Dir, name)
		otherVersionDir := strings.HasPrefix(name, versionPrefix) && path != m.VersionDir()
		otherTmpDir := strings.HasPrefix(name, tmpPrefix) && path != m.TmpDir()
		if otherVersionDir || otherTmpDir {
			err = errors.Join(err, RemoveTree(path))
		}
	}
	return err
}

// RemoveTree is like os.RemoveAll, but also removes the read-only directories that some apps create.
func RemoveTree(root string) error {
	if os.RemoveAll(root) == nil {
		return nil
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // if this fails, the removal below reports the error
		}
		return nil
	})
	return os.RemoveAll(root)
}
