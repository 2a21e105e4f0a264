package ext4

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/filelock"
	"rouse/hostd/internal/sys/prereq"
)

// Grow extends a disk that nothing has mounted, and reserves the space. It is safe to repeat.
func Grow(ctx context.Context, path string, size int64) error {
	file, err := filelock.Open(path, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Exit code 1 is for a journal that was replayed.
	if err := runOn(ctx, file, "e2fsck", "-f", "-p"); err != nil && exitCode(err) != 1 {
		return err
	}
	if err := unix.Fallocate(int(file.Fd()), 0, 0, size); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("reserve %d MiB: %w", size>>20, err)
	}
	if info, err := file.Stat(); err != nil {
		return err
	} else if err := file.Truncate(max(size, info.Size())); err != nil {
		return err
	}
	if err := runOn(ctx, file, "resize2fs"); err != nil {
		return err
	}
	return file.Sync()
}

// runOn runs a program on a disk. It passes the descriptor, so a program that outlives a killed daemon keeps the lock.
func runOn(ctx context.Context, disk *os.File, name string, args ...string) error {
	program, err := prereq.LookPath(name)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, append(args, disk.Name())...)
	cmd.ExtraFiles = []*os.File{disk}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(output))
	}
	return nil
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
