// Package process is the driver that runs a machine as plain processes of the
// node's own user, in a private copy of an uploaded directory. It needs no root
// and isolates nothing, so it is for trusted code only.
package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/bundles"
	"rouse/hostd/internal/driver"
	"rouse/hostd/internal/supervisor"
	"rouse/internal/bundle"
	"rouse/internal/machine"
)

const (
	versionPrefix = "version-"
	tmpPrefix     = "t-"
)

// Driver implements driver.Driver.
type Driver struct {
	bundles  *bundles.Store
	launcher *supervisor.Launcher
	tethered bool
}

// New returns a Driver. With tethered, its machines end when the daemon does.
func New(store *bundles.Store, tethered bool) *Driver {
	return &Driver{store, supervisor.NewLauncher(), tethered}
}

// Close implements driver.Driver.
func (d *Driver) Close() { d.launcher.Close() }

// Accept implements driver.Driver.
func (d *Driver) Accept(config *machine.Config) error {
	if _, ok := bundle.Digest(config.Image); !ok {
		return machine.Errorf(machine.ErrInvalid,
			"the process driver runs uploaded directories, and image %q is not one: use `rouse deploy`", config.Image)
	}
	if command := config.Init.Command(); len(command) == 0 || command[0] == "" {
		return machine.Errorf(machine.ErrInvalid, "the machine has no command: set [processes], or init.cmd in the API")
	}
	return d.bundles.Claim(config.Image)
}

// Prepare unpacks the version's files, afresh if an earlier try was cut short.
func (d *Driver) Prepare(ctx context.Context, m driver.Machine) error {
	if err := removeTree(versionDir(m)); err != nil {
		return err
	}
	for _, dir := range []string{appDir(m), homeDir(m), tmpDir(m)} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := d.bundles.Unpack(ctx, m.Config.Image, appDir(m)); err != nil {
		return fmt.Errorf("unpack the app's files: %w", err)
	}
	// One flush of the file system costs far less than one for each file.
	dir, err := os.Open(m.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// Launch implements driver.Driver.
func (d *Driver) Launch(ctx context.Context, m driver.Machine, run uint64) (driver.Instance, error) {
	return instance(d.launcher.Launch(ctx, supervisor.Program{
		Dir:      m.Dir,
		Run:      run,
		LogDir:   m.LogDir(),
		WorkDir:  appDir(m),
		Args:     m.Config.Init.Command(),
		Env:      environment(m),
		Marker:   "FLY_MACHINE_VERSION=" + m.Version,
		Tethered: d.tethered,
	}))
}

// Launched implements driver.Driver.
func (d *Driver) Launched(m driver.Machine, run uint64) (bool, error) {
	return supervisor.Launched(m.Dir, run)
}

// Adopt implements driver.Driver.
func (d *Driver) Adopt(ctx context.Context, m driver.Machine, run uint64) (driver.Instance, error) {
	if err := os.MkdirAll(m.Dir, 0o700); err != nil { // so that one removed by hand can be destroyed
		return nil, err
	}
	return instance(supervisor.Attach(ctx, m.Dir, run))
}

func instance(handle *supervisor.Handle, err error) (driver.Instance, error) {
	if err != nil {
		return nil, err
	}
	return handle, nil
}

// Prune implements driver.Driver.
func (d *Driver) Prune(m driver.Machine) error {
	entries, err := os.ReadDir(m.Dir)
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(m.Dir, entry.Name())
		if strings.HasPrefix(name, versionPrefix) && path != versionDir(m) || strings.HasPrefix(name, tmpPrefix) && path != tmpDir(m) {
			err = errors.Join(err, removeTree(path))
		}
	}
	return err
}

// Remove implements driver.Driver.
func (d *Driver) Remove(m driver.Machine) error { return removeTree(m.Dir) }

func versionDir(m driver.Machine) string { return filepath.Join(m.Dir, versionPrefix+m.Version) }
func appDir(m driver.Machine) string     { return filepath.Join(versionDir(m), "app") }
func homeDir(m driver.Machine) string    { return filepath.Join(versionDir(m), "home") }

// tmpDir is short, since the path of a Unix socket in it has to fit 107 bytes.
func tmpDir(m driver.Machine) string { return filepath.Join(m.Dir, tmpPrefix+m.Version[:6]) }

// removeTree also removes the read-only directories that some programs make.
func removeTree(root string) error {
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
