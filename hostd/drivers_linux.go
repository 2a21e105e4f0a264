package hostd

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"rouse/hostd/internal/drivers/container"
	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/embedded"
	"rouse/hostd/internal/drivers/microvm"
	"rouse/hostd/internal/drivers/process"
	"rouse/hostd/internal/drivers/sandbox"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/hostd/internal/net/network"
	"rouse/hostd/internal/sys/cgroup"
	"rouse/hostd/internal/sys/prereq"
	"rouse/hostd/internal/volumeserver"
	"rouse/internal/model/machine"
)

// Main must come first in a program that opens a Host. The host starts its
// machines' supervisors and its volumes' servers from the same binary, and in those Main never returns.
func Main() {
	volumeserver.Main()
	supervisor.Main(supervisor.Kinds{container.Kind: container.NewWorkload, microvm.Kind: microvm.NewWorkload})
}

// Diagnose says what a driver needs of this server, and how to get what is missing. For
// a VM driver it boots a guest.
func Diagnose(ctx context.Context, name machine.Driver, s Sandboxes) []machine.Finding {
	findings := s.prerequisites(name)
	if name != machine.Process && prereq.Unmet(findings) == nil {
		for _, tried := range network.Trial(ctx, s.Subnet) {
			tried.Driver = name
			findings = append(findings, tried)
		}
	}
	if name == machine.Container && prereq.Unmet(findings) == nil {
		findings = append(findings, container.TryUserNamespace(ctx, s.UserNamespaces))
	}
	if name.IsVM() && prereq.Unmet(findings) == nil {
		for _, trial := range microvm.Trial(ctx, name, s.vmOptions(slog.New(slog.DiscardHandler))) {
			trial.Driver = name
			findings = append(findings, trial)
		}
	}
	return findings
}

func (s Sandboxes) prerequisites(name machine.Driver) (findings []machine.Finding) {
	switch name {
	case machine.Process:
		findings = []machine.Finding{{Need: "Linux", Found: "yes"}}
	case machine.Container:
		findings = slices.Concat(sandbox.Needs(), container.Needs(), network.Needs(s.resolvers()))
	case machine.Firecracker, machine.QEMU:
		findings = slices.Concat(sandbox.Needs(), microvm.Needs(name, s.vmOptions(nil)), network.Needs(s.resolvers()))
	}
	for i := range findings {
		findings[i].Driver = name
	}
	return findings
}

func (s Sandboxes) resolvers() []netip.Addr {
	if len(s.Resolvers) > 0 {
		return s.Resolvers
	}
	return network.HostResolvers()
}

func (s Sandboxes) vmOptions(logger *slog.Logger) microvm.Options {
	return microvm.Options{Kernel: s.Kernel, Accel: s.Accel, SnapshotMBps: s.SnapshotMBps, NoTemplates: s.NoTemplates, Logger: logger}
}

// openDrivers leaves what it opened in h.drivers, for Close, even if it fails.
func (h *Host) openDrivers() error {
	if err := h.checkPrerequisites(); err != nil || len(h.opts.Node.Drivers) == 0 {
		return err
	}
	h.drivers.byName = map[machine.Driver]driver.Driver{}
	shared := &sandbox.Host{Dir: filepath.Join(h.opts.Dir, "guest"), Images: h.images, Resolvers: h.opts.Sandboxes.resolvers()}
	for _, name := range h.opts.Node.Drivers {
		if name != machine.Process && h.drivers.firewall == nil {
			if err := h.openSandboxes(shared); err != nil {
				return err
			}
		}
		var opened driver.Driver
		var err error
		switch name {
		case machine.Process:
			opened = h.newProcessDriver()
		case machine.Container:
			opened, err = container.New(shared, h.opts.Sandboxes.UserNamespaces)
		case machine.Firecracker, machine.QEMU:
			opened, err = microvm.New(h.ctx, shared, name, h.opts.Sandboxes.vmOptions(h.opts.Logger))
		}
		if err != nil {
			return err
		}
		h.drivers.byName[name] = opened
	}
	return nil
}

func (h *Host) newProcessDriver() *process.Driver {
	smallSupervisor, _ := embedded.Supervisor() // without it the node's own binary supervises, which is only slower
	launcher := supervisor.NewLauncher(h.opts.DieWithParent, smallSupervisor, nil)
	socket := h.listenForProcesses()
	return &process.Driver{Images: h.images, Launcher: launcher, Socket: socket}
}

// checkPrerequisites fails if a driver lacks something that it needs, and warns of what is optional.
func (h *Host) checkPrerequisites() (err error) {
	for _, name := range h.opts.Node.Drivers {
		findings := h.opts.Sandboxes.prerequisites(name)
		err = errors.Join(err, prereq.Unmet(findings))
		for _, f := range findings {
			if f.Fix != "" && f.Optional {
				h.opts.Logger.Warn("machines lack "+f.Need, "driver", name, "found", f.Found, "fix", f.Fix)
			}
		}
	}
	return err
}

// openSandboxes sets up what containers and VMs share: the launcher, cgroups, the network and its firewall.
func (h *Host) openSandboxes(shared *sandbox.Host) (err error) {
	if shared.Cgroups, err = cgroup.Find(); err != nil {
		return err
	}
	h.drivers.releaseCgroups = shared.Cgroups.Release
	if err := shared.Cgroups.Claim(); err != nil {
		return err
	}
	shared.Launcher = supervisor.NewLauncher(h.opts.DieWithParent, nil, shared.Cgroups.MoveIn)
	h.drivers.closeLauncher = shared.Launcher.Close
	if err := os.MkdirAll(shared.Dir, 0o700); err != nil {
		return err
	}
	opened, err := network.Open(network.Firewall{
		Subnet:    h.drivers.subnet,
		Resolvers: shared.Resolvers,
		Visitors:  h.opts.Sandboxes.Visitors,
		OwnPorts:  h.opts.Sandboxes.OwnPorts,
	}, h.opts.Sockets)
	if err != nil {
		return err
	}
	h.drivers.subnet = opened.Subnet()
	h.drivers.firewall = opened
	h.servePrivateNames(opened, shared.Resolvers)
	return nil
}

// unpackImage puts an image into the cache in the form that a driver needs. A process has a copy of its own instead.
func (h *Host) unpackImage(ctx context.Context, name machine.Driver, image string) (err error) {
	if name.IsVM() {
		_, err = h.images.Disk(ctx, image)
	} else if name == machine.Container {
		_, err = h.images.Tree(ctx, image)
	}
	return err
}

// endRunIn ends whatever run a machine's directory has, and frees the run's cgroup and network interface.
func endRunIn(ctx context.Context, dir string) error {
	if err := supervisor.End(ctx, dir); err != nil {
		return err
	}
	return new(sandbox.Host).Forget(driver.Machine{Dir: dir})
}
