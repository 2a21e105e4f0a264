package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/base/fdpoll"
)

const sendTimeout = 5 * time.Second

// controlConn is either end of a connection between a node and a supervisor. Each message is a
// single write, so any goroutine may send. Only one goroutine may receive.
type controlConn struct {
	conn    net.Conn
	decoder *json.Decoder
}

func newControlConn(conn net.Conn) *controlConn {
	return &controlConn{conn: conn, decoder: json.NewDecoder(conn)}
}

func (c *controlConn) close() { c.conn.Close() }

// peerClosed reports whether the other end has closed the connection.
func (c *controlConn) peerClosed() bool {
	raw, err := c.conn.(*net.UnixConn).SyscallConn()
	return err != nil || fdpoll.Socket(raw, unix.POLLRDHUP)
}

func (c *controlConn) sendCommand(message command) error {
	message.Version = version
	return send(c.conn, message)
}

func (c *controlConn) sendReport(message report) error {
	message.Version = version
	return send(c.conn, message)
}

func send[T command | report](conn net.Conn, message T) error {
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(message)
}

func (c *controlConn) receiveCommand() (message command, err error) {
	err = c.decoder.Decode(&message)
	return message, err
}

// receiveReport waits for the next report. If ctx ends first, the connection cannot be read again.
func (c *controlConn) receiveReport(ctx context.Context) (message report, err error) {
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetReadDeadline(time.Now()) })
	err = c.decoder.Decode(&message)
	if !stop() {
		err = ctx.Err()
	}
	return message, err
}

// SocketPair returns a Unix connection, and its other end as a file for a child process to inherit.
func SocketPair() (parentEnd net.Conn, childEnd *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	childEnd = os.NewFile(uintptr(fds[1]), "socket")
	if parentEnd, err = connFromFD(fds[0]); err != nil {
		childEnd.Close()
	}
	return parentEnd, childEnd, err
}

// connFromFD returns a connection on a close-on-exec copy of fd, and closes fd.
func connFromFD(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// withSocketPath calls use with a path to the named socket in dir. The path goes through
// /proc/self/fd, so it fits in a socket address however long dir is, and is valid only during the call.
func withSocketPath(dir, name string, use func(path string) error) error {
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer opened.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", opened.Fd(), name))
}
