// Package unixsocket makes Unix sockets, at paths of any length.
package unixsocket

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Pair returns a connection, and its other end as a file for a child process to inherit.
func Pair() (parentEnd *net.UnixConn, childEnd *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	childEnd = os.NewFile(uintptr(fds[1]), "socket")
	if parentEnd, err = FromFD(fds[0]); err != nil {
		childEnd.Close()
	}
	return parentEnd, childEnd, err
}

// FromFD returns a connection on a close-on-exec copy of fd, and closes fd.
func FromFD(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// Listen replaces any socket at path. The listener's Close leaves the file.
func Listen(path string) (listener *net.UnixListener, err error) {
	os.Remove(path)
	err = withShortPath(path, func(short string) error {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: short})
		return err
	})
	if err == nil {
		listener.SetUnlinkOnClose(false) // the short path may lead elsewhere by then
	}
	return listener, err
}

// Dial connects to the socket at path.
func Dial(path string) (conn *net.UnixConn, err error) {
	err = withShortPath(path, func(short string) error {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: short})
		return err
	})
	return conn, err
}

// withShortPath calls use with a path that goes through /proc/self/fd. It fits in a socket address
// however long the directory's name is, and is valid only during the call.
func withShortPath(path string, use func(short string) error) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
