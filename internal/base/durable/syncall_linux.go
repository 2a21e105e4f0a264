package durable

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncAll flushes the file system that dir is on, which for a new tree costs far
// less than a flush of each file.
func SyncAll(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
