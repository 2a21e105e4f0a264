package microvm

import (
	"bytes"
	"cmp"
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
	// snapshotVersion 2 added DevicesOnly.
	snapshotVersion = 2
	maxState        = 256 << 20
	// chunk is how many bytes are written between two checks for cancellation.
	chunk = 4 << 20
)

// snapshot is what a supervisor leaves for the one that resumes its VM.
type snapshot struct {
	Version int    `json:"version"`
	Token   []byte `json:"token"`
	KVM     bool   `json:"kvm"`
	// DevicesOnly is as in vmmProcess.
	DevicesOnly bool        `json:"devices_only,omitempty"`
	Fingerprint fingerprint `json:"stamp"`
}

// fingerprint shows whether a snapshot's files are as they were written. The memory file has no
// checksum, since reading all of it would cost more than a boot.
type fingerprint struct {
	StateSum    uint32 `json:"state_crc32"`
	MemoryBytes int64  `json:"memory_bytes"`
	MemoryTime  int64  `json:"memory_mtime"`
}

// fingerprintOf returns the fingerprint of the snapshot in a directory.
func fingerprintOf(dir string) (fingerprint, error) {
	root, err := os.OpenRoot(dir)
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

// finishSnapshot ends a VMM that has saved its guest, puts the files on disk, and describes them.
func (p *vmmProcess) finishSnapshot() (snapshot, error) {
	p.kill()
	for _, name := range []string{stateFile, memoryFile} {
		if info, err := p.root.Lstat(name); err != nil || !info.Mode().IsRegular() {
			return snapshot{}, cmp.Or(err, fmt.Errorf("the VMM has replaced its file %s", name))
		}
		file, err := p.root.Open(name)
		if err != nil {
			return snapshot{}, err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return snapshot{}, err
		}
	}
	fingerprint, err := fingerprintOf(p.dir)
	return snapshot{Version: snapshotVersion, KVM: p.KVM, DevicesOnly: p.devicesOnly, Fingerprint: fingerprint}, err
}

// check fails unless the files in dir are those that the snapshot describes.
func (saved snapshot) check(dir string) error {
	now, err := fingerprintOf(dir)
	switch {
	case saved.Version < 1 || saved.Version > snapshotVersion:
		return fmt.Errorf("it has format %d, and this release reads up to %d", saved.Version, snapshotVersion)
	case err != nil:
		return err
	case now != saved.Fingerprint:
		return errors.New("its files have changed")
	}
	return nil
}

// create makes a new file that the VMM's user owns, in place of any file with that name.
func (p *vmmProcess) create(name string) (*os.File, error) {
	if err := p.root.RemoveAll(name); err != nil {
		return nil, err
	}
	file, err := p.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chown(p.uid, p.uid); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// writeOut syncs a guest's memory to disk chunk by chunk, so that the host can drop its pages.
// It calls fill before each chunk, keeps to SnapshotMBps, and stops when ctx ends.
func (p *vmmProcess) writeOut(ctx context.Context, memory *os.File, fill func(offset int64) error) error {
	const wait = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	began := time.Now()
	for offset := int64(0); offset < int64(p.size.Memory())<<20; offset += chunk {
		if p.SnapshotMBps > 0 {
			select {
			case <-time.After(time.Duration(offset>>20)*time.Second/time.Duration(p.SnapshotMBps) - time.Since(began)):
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

// copyOut is writeOut for memory that is in another file. Pieces that are all zero stay holes.
func (p *vmmProcess) copyOut(ctx context.Context, to *os.File, from io.ReaderAt) error {
	const piece = 64 << 10
	size := int64(p.size.Memory()) << 20
	buffer := make([]byte, piece)
	zeros := make([]byte, piece)
	if err := to.Truncate(size); err != nil {
		return err
	}
	return p.writeOut(ctx, to, func(offset int64) error {
		for at := offset; at < min(offset+chunk, size); at += piece {
			if _, err := from.ReadAt(buffer, at); err != nil {
				return err
			}
			if bytes.Equal(buffer, zeros) {
				continue
			}
			if _, err := to.WriteAt(buffer, at); err != nil {
				return err
			}
		}
		return nil
	})
}
