package volumeserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/unixsocket"
)

// Conn keeps a volume's server running until Close.
type Conn struct {
	path string
	conn *net.UnixConn
}

// Dial connects to the server of the volume at path, or fails with ErrNotRunning.
func Dial(path string) (*Conn, error) {
	conn, err := dial(path)
	if err != nil {
		return nil, err
	}
	return hold(path, conn)
}

func dial(path string) (*net.UnixConn, error) {
	conn, err := unixsocket.Dial(path + SocketSuffix)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrNotRunning
	}
	return conn, err
}

func hold(path string, conn *net.UnixConn) (*Conn, error) {
	if _, err := ask(conn, request{Verb: verbHold}); err != nil {
		conn.Close()
		return nil, err
	}
	return &Conn{path, conn}, nil
}

// Start starts a server for a volume that has none. The server waits for the volume's lock.
func Start(path string) (*Conn, error) {
	conn, theirs, err := unixsocket.Pair()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{processName, path},
		Env:         []string{},
		Dir:         "/",
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = startAsFlusher(cmd)
	theirs.Close()
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("start the volume's server: %w", err)
	}
	go cmd.Wait() //nolint:errcheck // it only reaps the server, which may outlive this process
	return hold(path, conn)
}

// startAsFlusher starts a process that the kernel never has write out pages to free memory. The
// pages might be the volume's, and the server would wait for itself. The flag is a thread's, and is inherited.
func startAsFlusher(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Prctl(unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0) == nil { // it needs root, as a mount does
		defer func() { _ = unix.Prctl(unix.PR_SET_IO_FLUSHER, 0, 0, 0, 0) }()
	}
	return cmd.Start()
}

// StartInProcess is Start for a host that has no processes, since its machines are fakes.
func StartInProcess(path string) (*Conn, error) {
	conn, theirs, err := unixsocket.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	first, err := net.FileConn(theirs)
	if err != nil {
		conn.Close()
		return nil, err
	}
	go serve(path, first.(*net.UnixConn)) // it ends with its last client
	return hold(path, conn)
}

// Close lets the server end, if it has no other client.
func (c *Conn) Close() { c.conn.Close() }

// AwaitEnd returns when the server has died, or after Close.
func (c *Conn) AwaitEnd() { _, _ = io.Copy(io.Discard, c.conn) }

// Mount mounts the volume as a file, over the file at target. The calling thread must have a mount
// namespace of its own, with which the mount ends.
func (c *Conn) Mount(target string) error {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("a volume with snapshots needs /dev/fuse (modprobe fuse): %w", err)
	}
	defer syscall.Close(device)
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,max_read=%d", device, unix.S_IFREG, maxTransfer)
	if err := unix.Mount(processName, target, "fuse", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options); err != nil {
		return fmt.Errorf("mount the volume through FUSE: %w", err)
	}
	conn, err := dial(c.path)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = ask(conn, request{Verb: verbMount}, device)
	return err
}

// Read writes a delta of the volume at path, whose server must be running.
func Read(ctx context.Context, path string, r ReadRequest, w io.Writer) error {
	conn, err := dial(path)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	data, err := ask(conn, request{Verb: verbRead, Read: r})
	if err != nil {
		return err
	}
	// Large writes make few frames on the way to another host.
	_, err = io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{data}, make([]byte, maxTransfer))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
