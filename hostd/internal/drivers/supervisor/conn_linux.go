package supervisor

import (
	"encoding/json"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/base/fdpoll"
)

const sendTimeout = 5 * time.Second

// controlConn is one end of a connection between a daemon and a supervisor. Each
// message is one write, so any goroutine may send; one receives.
type controlConn struct {
	conn    net.Conn
	decoder *json.Decoder
}

func newControlConn(conn net.Conn) *controlConn { return &controlConn{conn, json.NewDecoder(conn)} }

// SocketPair returns a connection, and its other end for a child to inherit.
func SocketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	if ours, err = connOf(fds[0]); err != nil {
		theirs.Close()
	}
	return ours, theirs, err
}

// connOf closes fd, and keeps a copy that no child inherits.
func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// peerClosed reports whether the other end has closed.
func (l *controlConn) peerClosed() bool {
	raw, err := l.conn.(*net.UnixConn).SyscallConn()
	return err != nil || fdpoll.Socket(raw, unix.POLLRDHUP)
}

func (l *controlConn) sendCommand(c command) error {
	c.Version = version
	return send(l.conn, c)
}

func (l *controlConn) sendReport(r report) error {
	r.Version = version
	return send(l.conn, r)
}

func send[T command | report](conn net.Conn, message T) error {
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(message)
}
