package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/net/network"
	"rouse/hostd/internal/sys/ext4"
	"rouse/hostd/internal/sys/prereq"
	"rouse/internal/model/machine"
)

const (
	// kvmTrialTimeout is many times what a boot takes where KVM works. QEMU emulates after that.
	kvmTrialTimeout = 10 * time.Second
	// lastTrialTimeout is for a boot that has nothing to fall back on.
	lastTrialTimeout = time.Minute
)

// Trial boots a guest with a disk and a network interface, and suspends and resumes it. That is the
// only way to know that KVM works, and that the VMM and the guest's kernel suit each other.
func Trial(ctx context.Context, vmm machine.Driver, opts Options) []machine.Finding {
	guestFinding := func(err error) machine.Finding {
		return prereq.NewFinding("a guest with a disk and a network", "it works", err, kernelFix)
	}
	dir, err := os.MkdirTemp("/var/tmp", "rouse-doctor-*") // /tmp often forbids devices
	if err != nil {
		return []machine.Finding{prereq.NewFinding("a directory for a trial guest", "", err, "make /var/tmp writable")}
	}
	defer func() { _ = os.RemoveAll(dir) }()
	config, err := prepare(dir, vmm, opts)
	if err != nil {
		return []machine.Finding{guestFinding(err)}
	}
	result, err := config.tryKVM(ctx, dir, true)
	kvm := prereq.NewFinding("KVM", "a guest boots", err, kvmFix)
	if vmm == machine.QEMU {
		kvm = prereq.Optional(prereq.NewFinding("KVM", "a guest boots", err, kvmFix+"; until then VMs are emulated"))
	}
	if kvm.Blocks() {
		return []machine.Finding{kvm}
	}
	if err != nil {
		result, err = config.try(ctx, dir, lastTrialTimeout, true)
	}
	if err := errors.Join(err, result.devices); err != nil {
		return []machine.Finding{kvm, guestFinding(err)}
	}
	snapshotFix := "use a release build of the VMM; until then a VM that sleeps is stopped, and boots again"
	return []machine.Finding{kvm, guestFinding(nil), prereq.Optional(prereq.NewFinding("snapshots of VMs", "a guest resumes", result.snapshot, snapshotFix))}
}

// trialResult has what failed in a guest that has booted.
type trialResult struct {
	devices, snapshot error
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

// tryKVM is try with KVM.
func (s vmmConfig) tryKVM(ctx context.Context, dir string, suspend bool) (trialResult, error) {
	if device := prereq.CheckDevice("/dev/kvm", kvmFix); device.Blocks() {
		return trialResult{}, errors.New(device.Found)
	}
	if s.VMM == machine.Firecracker {
		return s.try(ctx, dir, lastTrialTimeout, suspend)
	}
	if onlyRootMayUseKVM() {
		return trialResult{}, errors.New("only root may open /dev/kvm, and QEMU does not run as root: give it the group kvm and the mode 660")
	}
	s.KVM = true
	return s.try(ctx, dir, kvmTrialTimeout, suspend)
}

// try boots a trial guest, and fails if it does not boot. The guest's tap is in a network
// namespace of its own, so the server's network is left alone.
func (s vmmConfig) try(ctx context.Context, dir string, timeout time.Duration, suspend bool) (result trialResult, err error) {
	dir = filepath.Join(dir, "trial")
	_ = os.RemoveAll(dir) // if this fails, the boot reports what is in the way
	defer func() { _ = os.RemoveAll(dir) }()
	err = network.InNewNamespace(func() (err error) {
		result, err = s.bootTrial(ctx, dir, timeout, suspend)
		return err
	})
	return result, err
}

func (s vmmConfig) bootTrial(ctx context.Context, dir string, timeout time.Duration, suspend bool) (result trialResult, err error) {
	disk := filepath.Join(dir, "disk.ext4")
	blank := ext4.Blank{Label: guest.ScratchLabel, Bytes: 16 << 20, Dirs: []string{"."}}
	if err := blank.Make(ctx, disk); err != nil {
		return result, err
	}
	endpoint := network.NewEndpoint("trial", netip.MustParsePrefix("192.0.2.2/24"))
	if err := endpoint.EnsureTap(firstUID); err != nil {
		return result, err
	}
	p := newVMMProcess(s, dir, "trial", machine.Guest{}, firstUID)
	defer p.end()
	p.endpoint = &endpoint
	p.disks = []string{scratchFile}
	if err := p.linkFiles(map[string]string{scratchFile: disk}); err != nil {
		return result, err
	}
	booting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reports := make(chan string, 1)
	err = p.boot(booting, func(line string) {
		if _, reason, failed := strings.Cut(line, guest.TrialFailed); failed && len(reports) == 0 {
			reports <- reason
		}
	}, p.listening)
	switch {
	case err != nil && booting.Err() != nil:
		return result, fmt.Errorf("no guest booted within %s", timeout)
	case err != nil:
		return result, err
	case len(reports) > 0:
		result.devices = errors.New(<-reports)
	case suspend:
		result.snapshot = trySnapshot(ctx, p)
	}
	return result, nil
}

// trySnapshot ends a trial's VMM with a snapshot, and sees that the guest answers under a new one.
func trySnapshot(ctx context.Context, p *vmmProcess) error {
	ctx, cancel := context.WithTimeout(ctx, lastTrialTimeout)
	defer cancel()
	p.SnapshotMBps = 0
	if err := p.save(ctx); err != nil {
		return p.explain(err)
	}
	if _, err := p.finishSnapshot(); err != nil {
		return err
	}
	next := newVMMProcess(p.vmmConfig, p.base, p.id, p.size, p.uid)
	defer next.end()
	next.endpoint = p.endpoint
	next.disks = p.disks
	if err := next.restore(ctx, func(string) {}); err != nil {
		return err
	}
	if _, err := io.WriteString(next.input, "\n"); err != nil {
		return next.explain(err)
	}
	return next.await(ctx, next.listening)
}
