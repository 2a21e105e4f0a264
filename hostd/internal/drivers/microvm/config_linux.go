package microvm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/embedded"
	"rouse/hostd/internal/drivers/microvm/kernel"
	"rouse/hostd/internal/drivers/microvm/tsc"
	"rouse/hostd/internal/sys/prereq"
	"rouse/internal/model/machine"
)

// kvmTrialTimeout is many times what a boot takes where KVM works.
const kvmTrialTimeout = 10 * time.Second

// Options is what an operator chooses for VMs.
type Options struct {
	// Kernel may be empty, for the newest in /boot.
	Kernel string
	// Accel is "auto", "kvm" or "tcg". Only QEMU has the choice.
	Accel string
	// SnapshotMBps caps how fast a VM's memory is written out. Zero is no cap.
	SnapshotMBps int
	// NoTemplates makes every VM boot its kernel and its app.
	NoTemplates bool
	Logger      *slog.Logger
}

// vmmConfig is what all of a driver's VMs share. Its field names are stored, as part of runSpec.
type vmmConfig struct {
	VMM             machine.Driver
	Program, Jailer string
	Kernel, Initrd  string
	KVM             bool
	// TSCKHz is the rate of the host's time-stamp counter, which an emulated guest has to be told.
	TSCKHz       int
	SnapshotMBps int
}

const qemuProgram = "qemu-system-x86_64"

// Needs returns what a VMM needs of a server, beyond sandbox.Needs.
func Needs(vmm machine.Driver, opts Options) []machine.Finding {
	var archErr error
	if runtime.GOARCH != "amd64" {
		archErr = errors.New("this one is " + runtime.GOARCH)
	}
	found, kernelErr := kernel.Find(opts.Kernel)
	findings := []machine.Finding{
		prereq.NewFinding("an x86-64 CPU", "yes", archErr, "use the container driver"),
		prereq.NewFinding("a guest kernel", found.Path, kernelErr, "apt install linux-image-cloud-amd64, or name one with --kernel"),
		prereq.CheckDevice("/dev/net/tun", "modprobe tun"),
	}
	if vmm == machine.QEMU {
		return append(findings, prereq.CheckProgram(qemuProgram, "apt install qemu-system-x86"))
	}
	const release = "put firecracker and jailer, from one release of Firecracker, in PATH"
	return append(findings, prereq.CheckProgram("firecracker", release), prereq.CheckProgram("jailer", release), prereq.CheckDevice("/dev/kvm", kvmFix))
}

const kvmFix = "turn on virtualisation in the firmware, or nested virtualisation at the provider"

// Trial boots a guest, which is the only way to know that KVM works.
func Trial(ctx context.Context, vmm machine.Driver, opts Options) machine.Finding {
	err := trialBoot(ctx, vmm, opts)
	if vmm == machine.QEMU {
		return prereq.Optional(prereq.NewFinding("KVM", "a guest boots", err, kvmFix+"; until then VMs are emulated"))
	}
	return prereq.NewFinding("KVM", "a guest boots", err, kvmFix)
}

func trialBoot(ctx context.Context, vmm machine.Driver, opts Options) error {
	dir, err := os.MkdirTemp("/var/tmp", "rouse-doctor-*") // /tmp often forbids devices
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	config, err := prepare(dir, vmm, opts)
	if err != nil {
		return err
	}
	return config.tryKVM(ctx, dir)
}

// prepare finds the VMM's programs, and makes the guest's kernel and initramfs in dir.
func prepare(dir string, vmm machine.Driver, opts Options) (c vmmConfig, err error) {
	c = vmmConfig{VMM: vmm, KVM: vmm == machine.Firecracker, SnapshotMBps: opts.SnapshotMBps}
	if vmm == machine.QEMU {
		c.TSCKHz = tsc.KHz()
		c.Program, err = prereq.LookPath(qemuProgram)
	} else {
		c.Jailer, c.Program, err = findFirecracker()
	}
	init, initErr := embedded.Init()
	found, kernelErr := kernel.Find(opts.Kernel)
	if err := errors.Join(err, initErr, kernelErr); err != nil {
		return c, err
	}
	c.Kernel, c.Initrd, err = found.Prepare(filepath.Join(dir, "kernels"), init)
	if err != nil {
		return c, fmt.Errorf("prepare the guest kernel %s: %w", found.Path, err)
	}
	return c, nil
}

func findFirecracker() (jailer, program string, err error) {
	if jailer, err = prereq.LookPath("jailer"); err != nil {
		return "", "", err
	}
	if program, err = prereq.LookPath("firecracker"); err != nil {
		return "", "", err
	}
	program, err = filepath.EvalSymlinks(program) // the jailer names the jail after the real file
	return jailer, program, err
}

// onlyRootMayUseKVM reports whether /dev/kvm is closed both to other users and to a group that QEMU could join.
func onlyRootMayUseKVM() bool {
	var kvm syscall.Stat_t
	if syscall.Stat("/dev/kvm", &kvm) != nil {
		return false
	}
	openToAll := kvm.Mode&0o006 == 0o006
	openToGroup := kvm.Gid != 0 && kvm.Mode&0o060 == 0o060
	return !openToAll && !openToGroup
}

// tryKVM boots a guest that has no disk and no network.
func (s vmmConfig) tryKVM(ctx context.Context, dir string) error {
	if device := prereq.CheckDevice("/dev/kvm", kvmFix); device.Blocks() {
		return errors.New(device.Found)
	}
	if s.VMM == machine.QEMU && onlyRootMayUseKVM() {
		return errors.New("only root may open /dev/kvm, and QEMU does not run as root: give it the group kvm and the mode 660")
	}
	ctx, cancel := context.WithTimeout(ctx, kvmTrialTimeout)
	defer cancel()
	s.KVM = true
	dir = filepath.Join(dir, "trial")
	_ = os.RemoveAll(dir) // if this fails, linkFiles reports what is in the way
	defer func() { _ = os.RemoveAll(dir) }()
	p := newVMMProcess(s, dir, "trial", machine.Guest{}, firstUID)
	defer p.end()
	err := p.linkFiles(nil)
	if err == nil {
		err = p.boot(ctx, func(string) {}, p.listening)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("/dev/kvm opens, but no guest booted within %s", kvmTrialTimeout)
	}
	return err
}
