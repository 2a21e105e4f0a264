// Package container is the driver that runs a machine under runc, on the host's kernel.
// A stopped machine's container is made ahead and waits with only its init, so that a
// wake costs one fork.
package container

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/embedded"
	"rouse/hostd/internal/drivers/sandbox"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/hostd/internal/sys/cgroup"
	"rouse/hostd/internal/sys/prereq"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// Needs returns what the driver needs of a server, beyond sandbox.Needs.
func Needs() []machine.Finding {
	var overlayErr error
	known, _ := os.ReadFile("/proc/filesystems")
	if module, _ := filepath.Glob("/lib/modules/*/kernel/fs/overlayfs"); !strings.Contains(string(known), "overlay") && len(module) == 0 {
		overlayErr = errors.New("the kernel lacks it")
	}
	return []machine.Finding{
		prereq.CheckProgram("runc", "apt install runc"),
		prereq.NewFinding("overlayfs", "yes", overlayErr, "modprobe overlay"),
		prereq.CheckDevice("/dev/loop-control", "modprobe loop"),
	}
}

// Driver implements driver.Driver.
type Driver struct {
	*sandbox.Host
	runc, init string
	pool       *pool
}

// New returns a Driver, which the caller must close.
func New(host *sandbox.Host) (*Driver, error) {
	d := &Driver{Host: host, init: filepath.Join(host.Dir, "init")}
	program, err := embedded.Init()
	if err == nil {
		d.runc, err = prereq.LookPath("runc")
	}
	if err == nil {
		err = errors.Join(durable.WriteFile(d.init, program), os.Chmod(d.init, 0o755))
	}
	if err != nil {
		return nil, err
	}
	d.pool = newPool(d.precreate)
	return d, nil
}

// Close implements driver.Driver.
func (d *Driver) Close() { d.pool.close() }

// Prepare implements driver.Driver.
func (d *Driver) Prepare(ctx context.Context, m driver.Machine) error {
	if _, err := d.Images.Tree(ctx, m.Config.Image); err != nil {
		return err
	}
	return sandbox.MakeScratch(ctx, m)
}

func (d *Driver) program(ctx context.Context, m driver.Machine, run uint64) (supervisor.Program, error) {
	p := runSpec{
		Runc: d.runc, Init: d.init, ID: m.ID, Size: m.Config.Guest, Addr: sandbox.Addr(m), Holdings: d.KernelResources(m),
		Scratch: sandbox.ScratchPath(m), Volume: m.Volume, LimitsSwap: d.Cgroups.LimitsSwap(),
	}
	var appErr, treeErr error
	p.App, appErr = d.App(m)
	p.Tree, treeErr = d.Images.Tree(ctx, m.Config.Image)
	details, err := json.Marshal(p)
	return supervisor.Program{Dir: m.Dir, Run: run, LogDir: m.LogDir(), Kind: Kind, Details: details}, errors.Join(appErr, treeErr, err)
}

// Expect implements driver.Driver.
func (d *Driver) Expect(m driver.Machine, run uint64, since time.Time) { d.pool.expect(m, run, since) }

func (d *Driver) precreate(ctx context.Context, m driver.Machine, run uint64) (precreated, error) {
	program, err := d.program(ctx, m, run)
	if err != nil {
		return nil, err
	}
	return d.Launcher.Precreate(ctx, program)
}

// Launch implements driver.Driver.
func (d *Driver) Launch(ctx context.Context, m driver.Machine, run uint64) (driver.Instance, error) {
	if ready := d.pool.take(m, run); ready != nil {
		// One that fails may only have been killed while it waited.
		if handle, err := ready.Launch(ctx); err == nil {
			return d.instance(m, run, handle), nil
		}
	}
	program, err := d.program(ctx, m, run)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	handle, err := d.Launcher.Launch(ctx, program)
	if err != nil {
		return nil, d.CleanUpFailedLaunch(ctx, m, err)
	}
	return d.instance(m, run, handle), nil
}

// Adopt implements driver.Driver.
func (d *Driver) Adopt(ctx context.Context, m driver.Machine, run uint64) (driver.Instance, error) {
	handle, err := supervisor.Attach(ctx, m.Dir, run)
	if err != nil {
		return nil, err
	}
	return d.instance(m, run, handle), nil
}

// Forget implements driver.Driver.
func (d *Driver) Forget(m driver.Machine) error {
	d.pool.take(m, 0) // no run has that number, so whatever waits is discarded
	return d.Host.Forget(m)
}

// freezeTimeout is short, since requests wait while one process is stuck in I/O.
const freezeTimeout = 2 * time.Second

// instance works the freezer itself: going through the supervisor would double a thaw.
type instance struct {
	*sandbox.Run
	group cgroup.Group
}

func (d *Driver) instance(m driver.Machine, run uint64, handle *supervisor.Handle) instance {
	group := sandbox.ReadKernelResources(m.Dir).Group
	if group.Name == "" { // the run has ended
		group = d.KernelResources(m).Group
	}
	return instance{d.NewRun(m, run, handle), group}
}

func (i instance) FoundSuspended() bool { return i.group.Frozen() }

func (i instance) Suspend(ctx context.Context, cancel <-chan struct{}) error {
	freezing, done := context.WithTimeout(ctx, freezeTimeout)
	defer done()
	if err := i.group.Freeze(freezing); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	i.group.PageOut(cancel)
	return nil
}

func (i instance) FreedMB() int { return max(i.Machine.Config.Guest.Memory()-i.group.ResidentMB(), 0) }

func (i instance) Resume(context.Context) error { return i.group.Thaw() }
