package volumeserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// maxTransfer is the most that the kernel reads or writes in one request.
const maxTransfer = 1 << 20

// fuseFile is a file system whose root is the volume. It has no other file, and refuses all but
// reads, writes and syncs. Whoever can reach the mount may use it.
type fuseFile struct {
	fuse.RawFileSystem
	replica *replica
}

// newFUSEServer takes over the descriptor of /dev/fuse with which a client has mounted the volume.
func newFUSEServer(r *replica, device int) (*fuse.Server, error) {
	options := &fuse.MountOptions{MaxWrite: maxTransfer, MaxBackground: 64, DisableSplice: true, Logger: log.New(io.Discard, "", 0)}
	return fuse.NewServer(fuseFile{fuse.NewDefaultRawFileSystem(), r}, fmt.Sprint("/dev/fd/", device), options)
}

func (f fuseFile) GetAttr(_ <-chan struct{}, _ *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	size := uint64(f.replica.disk.bytes)
	out.Attr = fuse.Attr{Ino: fuse.FUSE_ROOT_ID, Mode: syscall.S_IFREG | 0o666, Nlink: 1, Size: size, Blocks: size / 512}
	out.SetTimeout(24 * time.Hour)
	return fuse.OK
}

func (fuseFile) StatFs(<-chan struct{}, *fuse.InHeader, *fuse.StatfsOut) fuse.Status { return fuse.OK }

// Open turns the kernel's cache off, so that every write has reached the server when it returns.
func (fuseFile) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES | fuse.FOPEN_NOFLUSH
	return fuse.OK
}

func (f fuseFile) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	n, err := f.replica.readAt(buffer[:in.Size], int64(in.Offset))
	if err != nil {
		return nil, fuse.EIO
	}
	return fuse.ReadResultData(buffer[:n]), fuse.OK
}

func (f fuseFile) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	if err := f.replica.writeAt(data, int64(in.Offset)); err != nil {
		return 0, statusOf(err)
	}
	return uint32(len(data)), fuse.OK
}

// Fsync waits for a mirror no longer than cutOffBeats.
func (f fuseFile) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	return statusOf(f.replica.flush(context.Background()))
}

// statusOf never returns ENOSYS, after which the kernel would let every sync succeed unasked.
func statusOf(err error) fuse.Status {
	switch {
	case err == nil:
		return fuse.OK
	case errors.Is(err, syscall.ENOSPC):
		return fuse.Status(syscall.ENOSPC)
	}
	return fuse.EIO
}
