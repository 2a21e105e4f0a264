package socket

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawIO moves a socket's bytes with less work than net.Conn does. recv and send skip the
// kernel's file layer, and since they never block, the scheduler need not be told of them.
// Waits and deadlines are still the runtime's.
type rawIO struct {
	raw     syscall.RawConn
	in, out transfer
	peeked  [1]byte
	// These are bound once, since binding allocates.
	receive, send, sendThenWait func(fd uintptr) bool
	peek                        func(fd uintptr)
}

// transfer is a call's argument and results.
type transfer struct {
	p     []byte
	n     int
	errno syscall.Errno
}

// newRawIO returns nil for anything but a plain socket.
func newRawIO(socket net.Conn, raw syscall.RawConn) *rawIO {
	if _, tcp := socket.(*net.TCPConn); !tcp || raw == nil {
		return nil
	}
	d := &rawIO{raw: raw}
	d.receive = func(fd uintptr) bool { return d.in.call(unix.SYS_RECVFROM, fd, 0) }
	d.peek = func(fd uintptr) { d.in.call(unix.SYS_RECVFROM, fd, unix.MSG_PEEK) }
	d.send = func(fd uintptr) bool {
		for d.out.errno = 0; d.out.errno == 0 && d.out.n < len(d.out.p); {
			d.out.call(unix.SYS_SENDTO, fd, unix.MSG_NOSIGNAL)
		}
		return d.out.errno != unix.EAGAIN
	}
	// The first call sends, and asks for a wait if all has gone. The second, after that wait, ends it.
	d.sendThenWait = func(fd uintptr) bool {
		return d.out.n > 0 || !d.send(fd) || d.out.errno != 0
	}
	return d
}

// call reports false if it would have had to wait.
func (t *transfer) call(trap, fd, flags uintptr) bool {
	for {
		rest := t.p[t.n:]
		n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(rest))), uintptr(len(rest)), flags, 0, 0)
		t.errno = errno
		if errno == 0 {
			t.n += int(n)
		}
		if errno != unix.EINTR {
			return errno != unix.EAGAIN
		}
	}
}

func (t *transfer) result(op string, waitErr error) (int, error) {
	t.p = nil
	if waitErr == nil && t.errno != 0 {
		return t.n, &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	}
	return t.n, waitErr
}

func (d *rawIO) Read(p []byte) (int, error) {
	d.in = transfer{p: p}
	n, err := d.in.result("read", d.raw.Read(d.receive))
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (d *rawIO) Write(p []byte) (int, error) {
	d.out = transfer{p: p}
	return d.out.result("write", d.raw.Write(d.send))
}

// sendAndAwait sends as much of p as it can at once. If that is all of it, it then waits until there
// is something to read, or the read deadline, which saves the read that would find nothing.
// The runtime forgets earlier news as a read begins, so the send has to come after that.
func (d *rawIO) sendAndAwait(p []byte) (sent int) {
	d.out = transfer{p: p}
	_ = d.raw.Read(d.sendThenWait) // the next write or read meets any failure again
	d.out.p = nil
	return d.out.n
}

// openAndEmpty reports whether the socket is open, and has nothing to read.
func (d *rawIO) openAndEmpty() bool {
	d.in = transfer{p: d.peeked[:]}
	return d.raw.Control(d.peek) == nil && d.in.errno == unix.EAGAIN
}
