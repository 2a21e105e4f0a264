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

// kvmPatience is many times what a boot takes where KVM works.
const kvmPatience = 10 * time.Second

// Options is what an operator chooses for VMs.
type Options struct {
	// Kernel may be empty, for the newest in /boot.
	Kernel string
	// Accel is "auto", "kvm" or "tcg", and only QEMU has the choice.
	Accel string
	// SnapshotMBps caps how fast a VM's memory is written out. Zero is no cap.
	SnapshotMBps int
	Logger       *slog.Logger
}

// vmmConfig is what all of a driver's VMs share.
type vmmConfig struct {
	VMM             machine.Driver
	Program, Jailer string
	Kernel, Initrd  string
	KVM             bool
	// TSCKHz is for an emulated guest.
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
	dir, err := os.MkdirTemp("/var/tmp", "rouse-doctor-*") // /tmp often forbids devices
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		var s vmmConfig
		if s, err = prepare(dir, vmm, opts); err == nil {
			err = s.tryKVM(ctx, dir)
		}
	}
	if vmm == machine.QEMU {
		return prereq.Optional(prereq.NewFinding("KVM", "a guest boots", err, kvmFix+"; until then VMs are emulated"))
	}
	return prereq.NewFinding("KVM", "a guest boots", err, kvmFix)
}

func prepare(dir string, vmm machine.Driver, opts Options) (s vmmConfig, err error) {
	s = vmmConfig{VMM: vmm, KVM: vmm == machine.Firecracker, SnapshotMBps: opts.SnapshotMBps}
	if vmm == machine.QEMU {
		s.TSCKHz = tsc.KHz()
		s.Program, err = prereq.LookPath(qemuProgram)
	} else if s.Jailer, err = prereq.LookPath("jailer"); err == nil {
		if s.Program, err = prereq.LookPath("firecracker"); err == nil {
			s.Program, err = filepath.EvalSymlinks(s.Program) // as the jailer does, to name the jail
		}
	}
	init, initErr := embedded.Init()
	found, kernelErr := kernel.Find(opts.Kernel)
	if err := errors.Join(err, initErr, kernelErr); err != nil {
		return s, err
	}
	if s.Kernel, s.Initrd, err = found.Prepare(filepath.Join(dir, "kernels"), init); err != nil {
		return s, fmt.Errorf("prepare the guest kernel %s: %w", found.Path, err)
	}
	return s, nil
}

// tryKVM boots a guest that has no disk and no network.
func (s vmmConfig) tryKVM(ctx context.Context, dir string) error {
	if device := prereq.CheckDevice("/dev/kvm", kvmFix); device.Blocks() {
		return errors.New(device.Found)
	}
	if kvm := (syscall.Stat_t{}); s.VMM == machine.QEMU && syscall.Stat("/dev/kvm", &kvm) == nil && kvm.Mode&0o006 != 0o006 && (kvm.Gid == 0 || kvm.Mode&0o060 != 0o060) {
		return errors.New("only root may open /dev/kvm, and QEMU does not run as root: give it the group kvm and the mode 660")
	}
	ctx, cancel := context.WithTimeout(ctx, kvmPatience)
	defer cancel()
	s.KVM = true
	dir = filepath.Join(dir, "trial")
	_ = os.RemoveAll(dir) // the jail reports what is in the way
	defer func() { _ = os.RemoveAll(dir) }()
	b := newVMMProcess(s, dir, "trial", machine.Guest{}, firstUID)
	defer b.end()
	err := b.linkFiles(nil)
	if err == nil {
		err = b.boot(ctx, func(string) {})
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("/dev/kvm opens, but no guest booted within %s", kvmPatience)
	}
	return err
}
