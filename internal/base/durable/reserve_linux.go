package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Reserve sets disk space aside for the first size bytes of a file, without changing the file, so
// that writes there succeed on a full disk. It does nothing on a file system that cannot.
func Reserve(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
	if err == nil || errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return &os.PathError{Op: "set space aside for", Path: path, Err: err}
}
