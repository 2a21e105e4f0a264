package volumeserver

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"golang.org/x/sys/unix"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"rouse/hostd/internal/sys/unixsocket"
)

// Conn keeps a volume's server running until Close.
type Conn struct {
	path   string
	conn   *net.UnixConn
	states *bufio.Reader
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
	_, states, err := ask(conn, request{Verb: verbHold})
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Conn{path, conn, states}, nil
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

// Watch calls observe with the server's state, and again after changes. It returns when the server has died, or after Close.
func (c *Conn) Watch(observe func(State)) {
	for states := json.NewDecoder(c.states); ; {
		var state State
		if states.Decode(&state) != nil {
			return
		}
		observe(state)
	}
}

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
	_, err = call(context.Background(), c.path, request{Verb: verbMount}, device)
	return err
}

// call makes a request that has nothing after its reply.
func call(ctx context.Context, path string, r request, descriptors ...int) (State, error) {
	conn, err := dial(path)
	if err != nil {
		return State{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	state, _, err := ask(conn, r, descriptors...)
	return state, err
}

// Assume gives the server of the volume at path a role, unless it has a later one.
func Assume(ctx context.Context, path string, role Role) (State, error) {
	return call(ctx, path, request{Verb: verbAssume, Role: role})
}

// Lead gives a primary's server both connections of a link. The caller closes its own copies.
func Lead(ctx context.Context, path string, epoch uint64, data, beats net.Conn) (state State, err error) {
	err = withDescriptor(data, func(first int) error {
		return withDescriptor(beats, func(second int) (err error) {
			state, err = call(ctx, path, request{Verb: verbLead, Role: Role{Epoch: epoch}}, first, second)
			return err
		})
	})
	return state, err
}

// Follow gives a mirror's server one connection of a link. The caller closes its own copy.
func Follow(ctx context.Context, path string, epoch uint64, conn net.Conn, forBeats bool) error {
	r := request{Verb: verbFollow, Role: Role{Epoch: epoch}}
	if forBeats {
		r.Verb = verbGrant
	}
	return withDescriptor(conn, func(descriptor int) error {
		_, err := call(ctx, path, r, descriptor)
		return err
	})
}

func withDescriptor(conn net.Conn, use func(descriptor int) error) (err error) {
	socket, isSocket := conn.(syscall.Conn)
	if !isSocket {
		return fmt.Errorf("a %T cannot be given to another process", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(descriptor uintptr) { err = use(int(descriptor)) })
	return errors.Join(controlErr, err)
}

// Unlink ends a server's link, so that it can end with its last client.
func Unlink(ctx context.Context, path string) error {
	_, err := call(ctx, path, request{Verb: verbUnlink})
	return err
}

// Wake returns nil once a primary may be used, and otherwise fails at the deadline of ctx. With forMachine
// the server keeps a lease from then on, until Rest. A paired primary then has a mirror with all its data.
func Wake(ctx context.Context, path string, forMachine bool) error {
	const replyTime = 50 * time.Millisecond // for the server to say why
	deadline, _ := ctx.Deadline()
	_, err := call(ctx, path, request{Verb: verbWake, ForMachine: forMachine, Timeout: time.Until(deadline) - replyTime})
	return err
}

// Drain waits until a volume is not mounted and both copies have it on disk, and then does as Rest.
func Drain(ctx context.Context, path string) error {
	_, err := call(ctx, path, request{Verb: verbDrain})
	return err
}

// Rest says that a volume's machine is asleep.
func Rest(ctx context.Context, path string) error {
	_, err := call(ctx, path, request{Verb: verbRest})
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
	_, data, err := ask(conn, request{Verb: verbRead, Read: r})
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
