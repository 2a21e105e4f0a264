package ledger

import (
	"os"

	"golang.org/x/sys/unix"
)

// DropCache syncs a file, and has the kernel forget its pages.
func DropCache(file *os.File) error {
	if err := file.Sync(); err != nil {
		return err
	}
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}
