package volumeserver

import (
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/filelock"
	"rouse/internal/model/delta"
)

const largeWrite = 256 << 10

// disk is a volume's file, with the map of its changes. It is safe for concurrent use.
type disk struct {
	file *os.File
	// chunks is the same file, as openForChunks returns it.
	chunks *os.File
	bytes  int64
	// writing is shared by the writes under way, and a cut is made while there is none.
	writing sync.RWMutex
	// syncing guards syncErr.
	syncing sync.Mutex
	syncErr error

	mu      sync.Mutex // guards the rest, and the cuts' fields
	changes *changeMap
	cuts    map[*cut]struct{}
}

// openDisk waits for the lock of the volume's file.
func openDisk(path string) (*disk, error) {
	file, err := filelock.Open(path, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && (info.Size() == 0 || info.Size()%delta.ChunkSize != 0) {
		err = fmt.Errorf("%s has %d bytes, which is not the size of a volume", path, info.Size())
	}
	var chunks *os.File
	if err == nil {
		chunks, err = openForChunks(path)
	}
	if err != nil {
		filelock.Unlock(file)
		return nil, err
	}
	return &disk{file: file, chunks: chunks, bytes: info.Size(), changes: loadChanges(path+ChangesSuffix, info), cuts: map[*cut]struct{}{}}, nil
}

// openForChunks opens a volume's file without readahead. Pages that were read ahead into a hole would count as
// data, whose reading would read further ahead, until all of an empty volume had been read.
func openForChunks(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err == nil {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM) // it only saves time
	}
	return file, err
}

// close saves the map of changes. If that fails, the next delta is a whole one.
func (d *disk) close() {
	defer filelock.Unlock(d.file)
	defer d.chunks.Close()
	if d.sync() != nil {
		return
	}
	if info, err := d.file.Stat(); err == nil {
		_ = d.changes.save(info)
	}
}

func (d *disk) holds(offset int64, length int) bool {
	return offset >= 0 && offset <= d.bytes-int64(length)
}

func (d *disk) writeAt(data []byte, offset int64) error {
	if !d.holds(offset, len(data)) {
		return syscall.ENOSPC
	}
	if len(data) == 0 {
		return nil
	}
	d.writing.RLock()
	defer d.writing.RUnlock()
	if err := d.beforeWrite(int(offset/delta.ChunkSize), int((offset+int64(len(data))-1)/delta.ChunkSize)); err != nil {
		return err
	}
	_, err := d.file.WriteAt(data, offset)
	if err == nil && len(data) >= largeWrite {
		// The disk works while more arrives, and leaves less for the next sync. That reports any error.
		_ = unix.SyncFileRange(int(d.file.Fd()), offset, int64(len(data)), unix.SYNC_FILE_RANGE_WRITE)
	}
	return err
}

// beforeWrite records that some chunks are about to change, and lets each cut keep what they hold.
func (d *disk) beforeWrite(first, last int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.changes.beforeChange(); err != nil {
		return err
	}
	for index := first; index <= last; index++ {
		d.changes.writtenIn[index] = d.changes.Generation
		for c := range d.cuts {
			c.preserveLocked(index)
		}
	}
	return nil
}

// sync fails for good once it has failed. The kernel reports a lost write only once, and would
// then call the file clean.
func (d *disk) sync() error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	if d.syncErr == nil {
		d.syncErr = syncData(d.file)
	}
	return d.syncErr
}

// dropCache makes reads show what is on the disk. After a sync that failed under an earlier server, the kernel
// may keep pages that were never written, and a comparison would find them equal.
func (d *disk) dropCache() error {
	if err := d.sync(); err != nil {
		return err
	}
	return unix.Fadvise(int(d.file.Fd()), 0, 0, unix.FADV_DONTNEED)
}

func syncData(file *os.File) error {
	if err := syscall.Fdatasync(int(file.Fd())); err != nil {
		return &os.PathError{Op: "sync", Path: file.Name(), Err: err}
	}
	return nil
}

func readChunk(file *os.File, index int, chunk []byte) error {
	if _, err := file.ReadAt(chunk, int64(index)*delta.ChunkSize); err != nil {
		return fmt.Errorf("the volume cannot be read at %d MiB: %w", index, err)
	}
	return nil
}
