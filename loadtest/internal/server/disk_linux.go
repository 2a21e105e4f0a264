package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Mount gives the directory a small disk of its own, which can be filled.
func (s Server) Mount() error {
	if err := errors.Join(os.Mkdir(s.Dir, 0o700), unix.Mount("tmpfs", s.Dir, "tmpfs", 0, "size=96m,mode=700")); err != nil {
		return fmt.Errorf("mount a small disk for a node: %w", err)
	}
	return nil
}

// Unmount undoes Mount.
func (s Server) Unmount() error { return unix.Unmount(s.Dir, unix.MNT_DETACH) }

// Fill leaves no room on the disk of Mount, until free.
func (s Server) Fill() (free func() error, err error) {
	path := filepath.Join(s.Dir, "ballast")
	ballast, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer ballast.Close()
	for size, step := int64(0), int64(64<<20); step >= 4096; step /= 2 {
		for size < 96<<20 && unix.Fallocate(int(ballast.Fd()), 0, size, step) == nil {
			size += step
		}
	}
	return func() error { return os.Remove(path) }, nil
}
