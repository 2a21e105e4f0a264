package ext4

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/filelock"
)

// Mount mounts a disk through a loop device. The device holds the disk's lock until the last
// unmount, since two mounts at once would destroy the file system.
func Mount(path, target string) error {
	file, err := filelock.Open(path, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// On older kernels, such as 6.1, a loop device takes the size that the kernel has cached. For a file on FUSE that is zero until a stat.
	if _, err := file.Stat(); err != nil {
		return err
	}
	device, err := attachLoop(file)
	if err != nil {
		return fmt.Errorf("attach %s to a loop device: %w", path, err)
	}
	defer device.Close()
	if err := unix.Mount(device.Name(), target, "ext4", unix.MS_NOATIME|unix.MS_NODEV, "noinit_itable"); err != nil {
		return fmt.Errorf("mount %s: %w", path, err)
	}
	return nil
}

func attachLoop(file *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	// Direct I/O, where the host's file system allows it, keeps pages from being cached twice.
	config := unix.LoopConfig{
		Fd:   uint32(file.Fd()),
		Size: 4096,
		Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO},
	}
	for deadline := time.Now().Add(10 * time.Second); ; {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			device.Close()
		}
		if taken := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO); !taken || time.Now().After(deadline) {
			return nil, err
		}
	}
}
