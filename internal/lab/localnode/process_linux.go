package localnode

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// watchStranger watches a process that is not a child of this one. Both the watch and the signals
// go through a pidfd, so neither can reach a later process with the same id.
func watchStranger(pid int) (*process, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("follow process %d: %w", pid, err)
	}
	found, err := os.FindProcess(pid)
	if err != nil {
		syscall.Close(pidfd)
		return nil, fmt.Errorf("follow process %d: %w", pid, err)
	}
	p := &process{Process: found, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		defer syscall.Close(pidfd)
		p.err = awaitExit(pidfd)
	}()
	return p, nil
}

func awaitExit(pidfd int) error {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
