package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// shutdownRequest is EXT4_IOC_SHUTDOWN. With noLogFlush, ext4 writes neither its journal nor any data again.
	shutdownRequest = 0x8004587d
	noLogFlush      = 2

	loopControl = "/dev/loop-control"
	diskTimeout = time.Minute
)

// CanCutPower returns nil if MountExt4 has what it needs, and otherwise says what is missing.
func CanCutPower() error {
	// The root of a user namespace, which maps fewer ids than all, cannot mount ext4.
	mapped, _ := os.ReadFile("/proc/self/uid_map")
	if os.Geteuid() != 0 || !strings.Contains(string(mapped), "4294967295") {
		return errors.New("it needs root")
	}
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("it needs loop devices: %w", err)
	}
	control.Close()
	_, err = findMkfs()
	return err
}

func findMkfs() (string, error) {
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("it needs mkfs.ext4, from the e2fsprogs package")
}

func (s Server) imagePath() string { return s.Dir + ".ext4" }

// MountExt4 is Mount with a disk whose power can be cut: an ext4 in a file beside the directory.
func (s Server) MountExt4(ctx context.Context) error {
	mkfs, err := findMkfs()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	format := exec.CommandContext(ctx, mkfs, "-q", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=1", s.imagePath(), fmt.Sprint(s.diskBytes()>>20, "M"))
	if output, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("make a small disk for a node: %w: %s", err, output)
	}
	if err := os.Mkdir(s.Dir, 0o700); err != nil {
		return err
	}
	if err := s.RestorePower(); err != nil {
		return err
	}
	// The node is to find the directory as it would have made it.
	chmodErr := os.Chmod(s.Dir, 0o700)
	removeErr := os.Remove(filepath.Join(s.Dir, "lost+found"))
	if err := errors.Join(chmodErr, removeErr, s.Sync()); err != nil {
		return errors.Join(err, s.Unmount())
	}
	return nil
}

// CutPower makes the disk of MountExt4 drop what has not been synced. It then calls killNode, kills
// the machines and their supervisors, removes their cgroups, and unmounts the disk. The caller pauses the node first, so
// that the node never acts on the errors of a dead disk.
func (s Server) CutPower(killNode func()) error {
	machines := s.MachineDirs()
	err := s.onDisk(func(fd int) error { return unix.IoctlSetPointerInt(fd, shutdownRequest, noLogFlush) })
	killNode()
	if err != nil {
		return fmt.Errorf("shut a disk down: %w", err)
	}
	// A lazy unmount would let the old file system live on beside the next mount of its image.
	deadline := time.Now().Add(diskTimeout)
	for {
		s.KillMachines()
		err := removeCgroups(machines)
		if err == nil {
			err = unix.Unmount(s.Dir, 0)
		}
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("unmount a disk without power: %w", err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// RestorePower mounts the disk after CutPower, which replays its journal.
func (s Server) RestorePower() error {
	device, err := attachLoop(s.imagePath())
	if err != nil {
		return fmt.Errorf("attach a loop device: %w", err)
	}
	defer device.Close()
	// Without noauto_da_alloc, ext4 itself writes out a file that is renamed over another, and hides a missing sync.
	if err := unix.Mount(device.Name(), s.Dir, "ext4", 0, "noauto_da_alloc"); err != nil {
		return fmt.Errorf("mount a small disk for a node: %w", err)
	}
	return nil
}

// Sync makes all that is on the disk outlast a power cut.
func (s Server) Sync() error { return s.onDisk(unix.Syncfs) }

// onDisk calls act with the directory's descriptor. It refuses a directory that is not the root of
// a mount, since act would then reach the disk of the real server.
func (s Server) onDisk(act func(fd int) error) error {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	var own, parent unix.Stat_t
	ownErr := unix.Fstat(int(dir.Fd()), &own)
	parentErr := unix.Stat(filepath.Dir(s.Dir), &parent)
	if err := errors.Join(ownErr, parentErr); err != nil {
		return err
	}
	if own.Dev == parent.Dev {
		return fmt.Errorf("%s has no disk of its own", s.Dir)
	}
	return act(int(dir.Fd()))
}

// attachLoop returns a loop device for the image. The kernel detaches the device once it is neither
// open nor mounted, so that none is left behind, however this process ends.
func attachLoop(path string) (*os.File, error) {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	deadline := time.Now().Add(diskTimeout)
	for {
		device, err := openFreeLoop()
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &config)
		if err == nil {
			return device, nil
		}
		device.Close()
		// The device is busy if somebody else took it first.
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return nil, err
		}
		time.Sleep(time.Millisecond)
	}
}

func openFreeLoop() (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
}
