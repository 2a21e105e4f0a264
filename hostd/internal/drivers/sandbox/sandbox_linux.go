// Package sandbox is what containers and VMs have in common: an image under a writable
// disk, an init, a link to the host, a cgroup, and a supervisor that may be killed.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/embedded"
	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/hostd/internal/images"
	"rouse/hostd/internal/net/network"
	"rouse/hostd/internal/sys/cgroup"
	"rouse/hostd/internal/sys/ext4"
	"rouse/hostd/internal/sys/prereq"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// scratchBytes is the most that a machine can write outside a volume.
const scratchBytes = 8 << 30

// Needs returns what any container or VM needs of the server.
func Needs() []machine.Finding {
	_, initErr := embedded.Init()
	tree, treeErr := cgroup.Find()
	version := "v1"
	if treeErr == nil && tree.V2() {
		version = "v2"
	}
	return []machine.Finding{
		prereq.CheckRoot(),
		prereq.NewFinding("the guest init", "built in", initErr, "build rouse with `make build`"),
		prereq.CheckProgram("mke2fs", "apt install e2fsprogs"),
		prereq.NewFinding("cgroups", version, treeErr, "mount /sys/fs/cgroup, and under systemd set Delegate=yes"),
	}
}

// Host is what a sandbox's driver has of its host. It implements the part of
// driver.Driver that is the same for all of them.
type Host struct {
	// Dir is for files that all machines share.
	Dir       string
	Images    *images.Store
	Launcher  *supervisor.Launcher
	Cgroups   *cgroup.Parent
	Resolvers []netip.Addr
}

// Accept implements driver.Driver.
func (h *Host) Accept(config *machine.Config) error {
	_, err := h.App(driver.Machine{Spec: &machine.Spec{Config: machine.Config{Image: config.Image, Init: config.Init}}})
	return err
}

// Launched implements driver.Driver.
func (h *Host) Launched(m driver.Machine, run uint64) (bool, error) {
	return supervisor.Launched(m.Dir, run)
}

// ScratchPath returns the file of a version's writable disk.
func ScratchPath(m driver.Machine) string { return filepath.Join(m.VersionDir(), "scratch.ext4") }

// MakeScratch creates it.
func MakeScratch(ctx context.Context, m driver.Machine) error {
	if err := errors.Join(durable.Mkdir(m.Dir), durable.Mkdir(m.VersionDir())); err != nil {
		return err
	}
	return ext4.Blank{Label: guest.ScratchLabel, Bytes: scratchBytes, Dirs: []string{"upper", "work"}}.Make(ctx, ScratchPath(m))
}

// Addr returns where the host reaches a machine's service.
func Addr(m driver.Machine) string {
	return netip.AddrPortFrom(m.IP.Addr(), uint16(m.Config.MainPort())).String()
}

// App returns what a machine's init is to run. As with Docker, a command replaces the
// image's CMD, and an entrypoint both that and its ENTRYPOINT.
func (h *Host) App(m driver.Machine) (guest.App, error) {
	image, err := h.Images.Settings(m.Config.Image)
	if err != nil {
		return guest.App{}, err
	}
	init := m.Config.Init
	if len(init.Entrypoint) == 0 {
		init.Entrypoint = image.Entrypoint
		if len(init.Cmd) == 0 {
			init.Cmd = image.Cmd
		}
	}
	if command := init.Command(); len(command) == 0 || command[0] == "" {
		return guest.App{}, machine.Errorf(machine.ErrInvalid, "the machine has no command, and its image no CMD: set [processes], or init.cmd in the API")
	}
	var resolvers string
	for _, resolver := range h.Resolvers {
		resolvers += fmt.Sprintln("nameserver", resolver)
	}
	resolvers = cmp.Or(resolvers, fmt.Sprintln("nameserver", network.NewEndpoint(m.ID, m.IP).Gateway)) // for private names alone
	const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	env, envErr := m.Environment(slices.Concat([]string{path}, image.Env, []string{"PORT=" + strconv.Itoa(m.Config.MainPort()), "FLY_PRIVATE_IP=" + m.IP.Addr().String()}))
	own, filesErr := m.Files()
	files := []guest.File{
		{Path: "/etc/resolv.conf", Data: []byte(resolvers), Mode: 0o644}, {Path: "/etc/hostname", Data: []byte(m.ID + "\n"), Mode: 0o644},
		{Path: "/etc/hosts", Data: fmt.Appendf(nil, "127.0.0.1 localhost\n::1 localhost\n%s %s\n", m.IP.Addr(), m.ID), Mode: 0o644},
	}
	for _, file := range own {
		files = append(files, guest.File{Path: file.GuestPath, Data: file.RawValue, Mode: file.Permissions(), Owned: true})
	}
	return guest.App{
		Args: init.Command(), User: image.User, WorkDir: cmp.Or(image.WorkingDir, "/"), Hostname: m.ID, VolumePath: m.Config.Mount().Path, Env: env, Files: files,
	}, cmp.Or(envErr, filesErr)
}

// KernelResources returns what a run of the machine would take from the kernel.
func (h *Host) KernelResources(m driver.Machine) KernelResources {
	return KernelResources{Version: holdingsVersion, Group: h.Cgroups.Group(m.ID), Endpoint: network.NewEndpoint(m.ID, m.IP)}
}

// CleanUpFailedLaunch frees what a launch that failed with err has left, as it does if its supervisor
// was killed. One that was only cut short by the daemon's end goes on.
func (h *Host) CleanUpFailedLaunch(ctx context.Context, m driver.Machine, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	return errors.Join(err, h.Forget(m))
}

// Forget implements driver.Driver.
func (h *Host) Forget(m driver.Machine) error {
	hold, err := lock(m.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer hold.Unlock()
	return hold.sweep()
}
