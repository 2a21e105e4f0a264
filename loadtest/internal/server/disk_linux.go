package server

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const smallDiskBytes = 96 << 20

func (s Server) diskBytes() int64 { return cmp.Or(s.DiskBytes, smallDiskBytes) }

// Mount gives the directory a small disk of its own, which can be filled.
func (s Server) Mount() error {
	err := os.Mkdir(s.Dir, 0o700)
	if err == nil {
		err = unix.Mount("tmpfs", s.Dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=700", smallDiskBytes))
	}
	if err != nil {
		return fmt.Errorf("mount a small disk for a node: %w", err)
	}
	return nil
}

// Unmount undoes Mount or MountExt4.
func (s Server) Unmount() error { return unix.Unmount(s.Dir, unix.MNT_DETACH) }

// Fill leaves no room on the disk of Mount, until free is called.
func (s Server) Fill() (free func() error, err error) {
	path := filepath.Join(s.Dir, "ballast")
	ballast, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	// The ballast has no name while it takes room, so that a later power cut cannot bring it back.
	if err := os.Remove(path); err != nil {
		ballast.Close()
		return nil, err
	}
	var size int64
	for step := int64(64 << 20); step >= 4096; step /= 2 {
		for size < s.diskBytes() && unix.Fallocate(int(ballast.Fd()), 0, size, step) == nil {
			size += step
		}
	}
	return ballast.Close, nil
}
