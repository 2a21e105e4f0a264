package microvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	snapshotVersion = 1
	maxState        = 256 << 20
	// chunk is how much is written between two looks at whether to go on.
	chunk = 4 << 20
)

// snapshot is what a supervisor leaves for the one that resumes its VM.
type snapshot struct {
	Version     int         `json:"version"`
	Token       []byte      `json:"token"`
	KVM         bool        `json:"kvm"`
	Fingerprint fingerprint `json:"stamp"`
}

// fingerprint shows whether a snapshot's files are as they were written. Reading all of the
// memory would cost more than a boot, so that is not summed.
type fingerprint struct {
	StateSum    uint32 `json:"state_crc32"`
	MemoryBytes int64  `json:"memory_bytes"`
	MemoryTime  int64  `json:"memory_mtime"`
}

func (b *vmmProcess) fingerprint() (fingerprint, error) {
	root, err := os.OpenRoot(b.dir)
	if err != nil {
		return fingerprint{}, err
	}
	defer root.Close()
	memory, err := root.Lstat(memoryFile)
	if err != nil {
		return fingerprint{}, err
	}
	state, err := root.OpenFile(stateFile, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return fingerprint{}, err
	}
	defer state.Close()
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, io.LimitReader(state, maxState))
	return fingerprint{sum.Sum32(), memory.Size(), memory.ModTime().UnixNano()}, err
}

func (b *vmmProcess) check(saved snapshot) error {
	now, err := b.fingerprint()
	switch {
	case saved.Version != snapshotVersion:
		return fmt.Errorf("it has format %d, and this release reads %d", saved.Version, snapshotVersion)
	case err != nil:
		return err
	case now != saved.Fingerprint:
		return errors.New("its files have changed")
	}
	return nil
}

// create makes a new file for the VMM's user, in place of any with the name.
func (b *vmmProcess) create(name string) (*os.File, error) {
	if err := b.root.RemoveAll(name); err != nil {
		return nil, err
	}
	file, err := b.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chown(b.uid, b.uid); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// writeOut gets a guest's memory onto the disk, so that the host can drop its pages. It
// calls fill before each chunk, and stops between two when ctx ends.
func (b *vmmProcess) writeOut(ctx context.Context, memory *os.File, fill func(offset int64) error) error {
	const wait = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	began := time.Now()
	for offset := int64(0); offset < int64(b.size.Memory())<<20; offset += chunk {
		if b.SnapshotMBps > 0 {
			select {
			case <-time.After(time.Duration(offset>>20)*time.Second/time.Duration(b.SnapshotMBps) - time.Since(began)):
			case <-ctx.Done():
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := errors.Join(fill(offset), unix.SyncFileRange(int(memory.Fd()), offset, chunk, wait)); err != nil {
			return fmt.Errorf("write the snapshot: %w", err)
		}
	}
	return nil
}

// copyOut is writeOut for memory that is in another file. What is zero stays a hole.
func (b *vmmProcess) copyOut(ctx context.Context, to, from *os.File) error {
	const piece = 64 << 10
	size := int64(b.size.Memory()) << 20
	buffer := make([]byte, piece)
	zeros := make([]byte, piece)
	if err := to.Truncate(size); err != nil {
		return err
	}
	return b.writeOut(ctx, to, func(offset int64) (err error) {
		for at := offset; at < min(offset+chunk, size) && err == nil; at += piece {
			if _, err = from.ReadAt(buffer, at); err == nil && !bytes.Equal(buffer, zeros) {
				_, err = to.WriteAt(buffer, at)
			}
		}
		return err
	})
}
