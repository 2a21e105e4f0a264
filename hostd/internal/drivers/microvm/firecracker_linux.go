package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/drivers/microvm/fcapi"
	"rouse/hostd/internal/net/iface"
)

// stageDir is a tmpfs in the jail. Firecracker cannot be interrupted while it writes a
// snapshot, so it writes to memory, and the copy to disk is what a request cancels.
const stageDir = "/stage"

// firecracker runs under its jailer: as the machine's own user, in a chroot.
type firecracker struct {
	*vmmProcess
	api   *fcapi.Client
	stage *os.Root
}

func (f *firecracker) start(ctx context.Context) (err error) {
	program := filepath.Base(f.Program)
	uid := strconv.Itoa(f.uid)
	for _, left := range []string{"dev", "run", program, program + ".pid"} { // the jailer makes these anew
		if err := f.root.RemoveAll(left); err != nil {
			return err
		}
	}
	if err := f.spawn(exec.Command(f.Jailer, "--id", f.id, "--exec-file", f.Program, "--uid", uid, "--gid", uid,
		"--chroot-base-dir", f.base, "--", "--level", "Error")); err != nil {
		return err
	}
	dir, err := f.root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	f.api, err = fcapi.Dial(ctx, fmt.Sprintf("/proc/self/fd/%d/run/firecracker.socket", dir.Fd()), f.exited)
	return err
}

func (f *firecracker) boot(ctx context.Context) error {
	if err := f.start(ctx); err != nil {
		return err
	}
	err := cmp.Or(f.api.Configure(f.cpus(), f.size.Memory()), f.api.SetKernel(kernelFile, initrdFile, f.commandLine("reboot=k")))
	for _, disk := range f.disks {
		err = cmp.Or(err, f.api.AddDrive(disk, disk == imageFile))
	}
	if f.port != nil {
		err = cmp.Or(err, f.api.AddTap(f.port.Name, iface.MAC(f.port.IP).String()))
	}
	if err != nil {
		return err
	}
	return f.api.Start()
}

func (f *firecracker) restore(ctx context.Context) error {
	if err := f.start(ctx); err != nil {
		return err
	}
	return f.api.Restore(stateFile, memoryFile)
}

func (f *firecracker) save(ctx context.Context) error {
	if err := f.mountStage(); err != nil {
		return fmt.Errorf("mount a tmpfs in the jail: %w", err)
	}
	defer func() { _ = errors.Join(f.stage.Remove(stateFile), f.stage.Remove(memoryFile)) }() // they end with the VMM too
	if err := cmp.Or(ctx.Err(), f.api.Pause()); err != nil {
		return err
	}
	if err := f.api.Snapshot(stageDir+"/"+stateFile, stageDir+"/"+memoryFile); err != nil {
		return err
	}
	if err := f.unstage(stateFile, func(to, from *os.File) error { _, err := io.Copy(to, from); return err }); err != nil {
		return err
	}
	return f.unstage(memoryFile, func(to, from *os.File) error { return f.copyOut(ctx, to, from) })
}

// unstage writes a new file: the guest may still be running from the old one.
func (f *firecracker) unstage(name string, copyFile func(to, from *os.File) error) error {
	from, err := f.stage.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := f.create(name)
	if err != nil {
		return err
	}
	if err := errors.Join(copyFile(to, from), to.Close()); err != nil {
		return errors.Join(err, f.root.Remove(name))
	}
	return nil
}

func (f *firecracker) resume() error { return f.api.Resume() }

// mountStage mounts in the jailer's namespace, which ends with the VMM.
func (f *firecracker) mountStage() error {
	if f.stage != nil {
		return nil
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", f.osProcess.Pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends
		err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
		if err == nil {
			options := fmt.Sprintf("size=%dm,mode=700,uid=%d", f.size.Memory()+64, f.uid)
			err = cmp.Or(os.MkdirAll(stageDir, 0o700), unix.Mount("stage", stageDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options))
		}
		if err == nil {
			f.stage, err = os.OpenRoot(stageDir)
		}
		done <- err
	}()
	return <-done
}
