package volumes

import (
	"context"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/sys/ext4"
	"rouse/hostd/internal/sys/filelock"
)

func formatExt4(ctx context.Context, path string, bytes int64) error {
	blank := ext4.Blank{Label: guest.VolumeLabel, Bytes: bytes, Dirs: []string{guest.VolumeData}, Reserve: true}
	return blank.Make(ctx, path)
}

func growExt4(ctx context.Context, path string, bytes int64) error {
	return ext4.Grow(ctx, path, bytes)
}

// awaitUnused waits a while for the lock of a volume's file.
func awaitUnused(path string) error {
	file, err := filelock.Open(path, 0)
	if err == nil {
		filelock.Unlock(file)
	}
	return err
}
