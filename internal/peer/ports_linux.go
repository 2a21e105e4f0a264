package peer

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// sharePorts leaves the choice of a source port until the peer is known, so
// that connections to all peers together do not run out of ports.
func sharePorts(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
}
