//go:build !linux

package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

const pollHangUp = unix.POLLHUP

func setAckTimeout(uintptr, time.Duration) {}
