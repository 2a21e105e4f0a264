// Package filelock gives a file to one process at a time.
package filelock

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// lockTimeout leaves time for a run that has just been killed to end.
const lockTimeout = 30 * time.Second

// Open opens a file for writing, with some more flags, and waits for an exclusive lock on it. The
// lock lasts until Unlock, or until every copy of the descriptor is closed.
func Open(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(2 * time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			file.Close()
			return nil, fmt.Errorf("%s is still in use by an earlier run: %w", path, err)
		}
	}
}

// Unlock unlocks before it closes, since a child between fork and exec shares the
// descriptor and would keep the lock.
func Unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	file.Close()
}

// TryOpen creates and locks a file, or fails at once if another process has locked it.
func TryOpen(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
