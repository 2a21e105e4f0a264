// Package fdpoll asks the kernel about a socket without reading or waiting.
package fdpoll

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Now reports whether fd has any of the events, or has failed.
func Now(fd uintptr, events int16) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	return err == nil && n > 0
}

// Socket is Now for a socket, and is also true once the socket is closed.
func Socket(socket syscall.RawConn, events int16) (happened bool) {
	err := socket.Control(func(fd uintptr) { happened = Now(fd, events) })
	return happened || err != nil
}
