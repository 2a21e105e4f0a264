package upstream

import (
	"context"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// handshakeLimit is short because a machine is on this host: if it has not
	// answered, its accept queue is full, and the kernel would wait a second
	// before it tried again.
	handshakeLimit = 50 * time.Millisecond
	// vmHandshakeLimit allows for a guest that has to read its memory back.
	vmHandshakeLimit = 900 * time.Millisecond
	dialTimeout      = 5 * time.Second
)

// dial returns a new connection to a machine on this host.
func dial(addr string, vm bool) (net.Conn, error) {
	limit := handshakeLimit
	if vm {
		limit = vmHandshakeLimit
	}
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	// The limit is not a deadline, which on a busy node would also end dials
	// that had succeeded and were only waiting for a core.
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1, Control: func(_, _ string, socket syscall.RawConn) error {
		watchHandshake(ctx, socket, limit, giveUp)
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", addr)
}

// watchHandshake checks a dial's TCP handshake each time that limit has passed, until the dial's context ends.
func watchHandshake(dialing context.Context, socket syscall.RawConn, limit time.Duration, giveUp func()) {
	time.AfterFunc(limit, func() {
		switch {
		case dialing.Err() != nil:
		case unanswered(socket):
			giveUp()
		default:
			watchHandshake(dialing, socket, limit, giveUp)
		}
	})
}

func unanswered(socket syscall.RawConn) (waiting bool) {
	_ = socket.Control(func(fd uintptr) { // fails once the dial has
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
		waiting = n == 0 && err == nil
	})
	return waiting
}
