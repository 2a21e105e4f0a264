package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/supervisor"
	"rouse/hostd/internal/net/iface"
)

// qemu is the VMM QEMU. It keeps the guest's memory in a shared file, so a snapshot adds only
// the state of the devices, and a restore reads no more memory than the guest touches.
type qemu struct {
	*vmmProcess
	qmp *qmpClient
}

func (q *qemu) arguments() []string {
	accel := "tcg,tb-size=128"
	cpu := "max,la57=off"
	clock := fmt.Sprint(" no_timer_check tsc=reliable tsc_early_khz=", q.TSCKHz)
	if q.KVM {
		accel = "kvm"
		cpu = "host"
		clock = ""
	}
	args := []string{
		"-M", "microvm,memory-backend=ram,pit=on,pic=on,rtc=on",
		"-accel", accel,
		"-cpu", cpu,
		"-smp", strconv.Itoa(q.cpus()),
		"-m", fmt.Sprint(q.size.Memory(), "M"),
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=%s,share=on", q.size.Memory(), memoryFile),
		"-nodefaults", "-no-user-config", "-no-reboot",
		"-display", "none",
		"-serial", "stdio",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-chardev", "socket,id=monitor,fd=3",
		"-mon", "monitor,mode=control",
		"-global", "virtio-mmio.force-legacy=false",
		"-kernel", kernelFile,
		"-initrd", initrdFile,
		"-append", q.commandLine("reboot=t" + clock),
	}
	for _, disk := range q.disks {
		args = append(args, "-drive", fmt.Sprintf("id=%s,file=%[1]s,format=raw,if=none,file.locking=off,werror=report,rerror=report,readonly=%t", disk, disk == imageFile),
			"-device", "virtio-blk-device,drive="+disk)
	}
	if q.endpoint != nil {
		args = append(args, "-netdev", "tap,id=net,fd=4", "-device", fmt.Sprint("virtio-net-device,netdev=net,mac=", iface.MAC(q.endpoint.IP)))
	}
	return args
}

// start runs QEMU as the machine's own user, with no network but its tap.
func (q *qemu) start(ctx context.Context, more ...string) error {
	conn, theirs, err := supervisor.SocketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	q.qmp = newQMPClient(conn)
	cmd := exec.Command(q.Program, append(q.arguments(), more...)...)
	cmd.ExtraFiles = []*os.File{theirs}
	if q.endpoint != nil {
		tap, err := q.endpoint.OpenTap()
		if err != nil {
			return err
		}
		defer tap.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, tap)
	}
	dir, err := q.root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	cmd.Dir = fmt.Sprint("/proc/self/fd/", dir.Fd()) // QEMU's user may not traverse the directories above
	user := &syscall.Credential{Uid: uint32(q.uid), Gid: uint32(q.uid)}
	var kvm syscall.Stat_t
	if q.KVM && syscall.Stat("/dev/kvm", &kvm) == nil && kvm.Gid != 0 {
		user.Groups = []uint32{kvm.Gid}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: user,
		Pdeathsig:  syscall.SIGKILL,
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC,
	}
	if err := q.spawn(cmd); err != nil {
		return err
	}
	theirs.Close() // so that the monitor ends when QEMU does
	return q.qmp.open(ctx)
}

func (q *qemu) boot(ctx context.Context) error { return q.start(ctx) }

func (q *qemu) restore(ctx context.Context) error {
	state, err := q.root.Open(stateFile)
	if err != nil {
		return err
	}
	defer state.Close()
	if err := q.start(ctx, "-incoming", "defer"); err != nil {
		return err
	}
	if err := q.qmp.load(state); err != nil {
		return err
	}
	return q.resume()
}

func (q *qemu) save(ctx context.Context) error {
	state, err := q.create(stateFile)
	if err != nil {
		return err
	}
	defer state.Close()
	if err := q.qmp.execute("stop", arguments{}); err != nil {
		return err
	}
	if err := q.qmp.save(state); err != nil {
		return err
	}
	memory, err := q.root.OpenFile(memoryFile, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	return q.writeOut(ctx, memory, func(int64) error { return nil })
}

// resume retries, since QEMU announces the end of a migration a moment before it accepts cont.
func (q *qemu) resume() error {
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(time.Millisecond) {
		if err := q.qmp.execute("cont", arguments{}); !errors.As(err, new(qmpError)) || time.Now().After(deadline) {
			return err
		}
	}
}
