// Package process is the driver that runs a machine as plain processes of the
// node's own user, in a private copy of an uploaded directory. It needs no root
// and isolates nothing, so it is for trusted code only.
package process

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/hostd/internal/images"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// Driver implements driver.Driver.
type Driver struct {
	// Socket is the way to private names, if there is one.
	Socket   string
	Images   *images.Store
	Launcher *supervisor.Launcher
}

// Accept implements driver.Driver.
func (d *Driver) Accept(config *machine.Config) error {
	if command := config.Init.Command(); len(command) == 0 || command[0] == "" {
		return machine.Errorf(machine.ErrInvalid, "the machine has no command: set [processes], or init.cmd in the API")
	}
	return nil
}

// Prepare unpacks the version's files, afresh if an earlier try was cut short.
func (d *Driver) Prepare(ctx context.Context, m driver.Machine) error {
	if err := driver.RemoveTree(m.VersionDir()); err != nil {
		return err
	}
	for _, dir := range []string{appDir(m), homeDir(m), m.TmpDir()} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := d.Images.UnpackBundle(ctx, m.Config.Image, appDir(m)); err != nil {
		return fmt.Errorf("unpack the app's files: %w", err)
	}
	return durable.SyncAll(m.Dir)
}

// Launch implements driver.Driver. Of the node's environment, which may hold its
// secrets, a machine gets only PATH.
func (d *Driver) Launch(ctx context.Context, m driver.Machine, run uint64) (driver.Instance, error) {
	path := cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")
	env, err := m.Environment([]string{"PATH=" + path, "HOME=" + homeDir(m), "TMPDIR=" + m.TmpDir(), "ROUSE_SOCKET=" + d.Socket})
	if err := cmp.Or(err, writeFiles(m)); err != nil {
		return nil, err
	}
	return instance(d.Launcher.Launch(ctx, supervisor.Program{
		Dir: m.Dir, Run: run, LogDir: m.LogDir(), WorkDir: appDir(m),
		Args:   m.Config.Init.Command(),
		Env:    slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "PORT=") }),
		Marker: "FLY_MACHINE_VERSION=" + m.Version,
	}))
}

// writeFiles takes the app's directory for the root, since a process has none of its own.
func writeFiles(m driver.Machine) error {
	files, err := m.Files()
	if err != nil || len(files) == 0 {
		return err
	}
	root, err := os.OpenRoot(appDir(m))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		path := "." + filepath.Clean(file.GuestPath)
		_ = root.Remove(path) // the write reports what is in the way
		if err := cmp.Or(root.MkdirAll(filepath.Dir(path), 0o755), root.WriteFile(path, file.RawValue, file.Permissions())); err != nil {
			return fmt.Errorf("write the file %s: %w", file.GuestPath, err)
		}
	}
	return nil
}

// Launched implements driver.Driver.
func (d *Driver) Launched(m driver.Machine, run uint64) (bool, error) {
	return supervisor.Launched(m.Dir, run)
}

// Adopt implements driver.Driver.
func (d *Driver) Adopt(ctx context.Context, m driver.Machine, run uint64) (driver.Instance, error) {
	return instance(supervisor.Attach(ctx, m.Dir, run))
}

func instance(handle *supervisor.Handle, err error) (driver.Instance, error) {
	if err != nil {
		return nil, err
	}
	return handle, nil
}

// Expect has nothing to get ready: spare supervisors suit any machine.
func (d *Driver) Expect(driver.Machine, uint64, time.Time) {}

// Forget has nothing to free.
func (d *Driver) Forget(driver.Machine) error { return nil }

// Close closes the Launcher.
func (d *Driver) Close() { d.Launcher.Close() }

func appDir(m driver.Machine) string  { return filepath.Join(m.VersionDir(), "app") }
func homeDir(m driver.Machine) string { return filepath.Join(m.VersionDir(), "home") }
