package socket

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const pollHangUp = unix.POLLRDHUP

func setAckTimeout(fd uintptr, limit time.Duration) {
	// Only TCP has the option, and only TCP needs it.
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(limit.Milliseconds(), math.MaxInt32)))
}
