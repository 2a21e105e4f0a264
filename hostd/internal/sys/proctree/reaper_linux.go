package proctree

import (
	"errors"
	"sync"
	"syscall"
)

// watched has the children whose exits somebody waits for. It is the process's, as wait(2) is.
var watched = struct {
	sync.Mutex
	byPID map[int]chan<- syscall.WaitStatus
}{byPID: map[int]chan<- syscall.WaitStatus{}}

// Start starts a child in a process that calls Reap. The channel gets the child's exit status.
func Start(path string, args []string, attr *syscall.ProcAttr) (pid int, exited <-chan syscall.WaitStatus, err error) {
	watched.Lock() // during the fork, so that Reap finds a child that exits at once
	defer watched.Unlock()
	if pid, err = syscall.ForkExec(path, args, attr); err != nil {
		return 0, nil, err
	}
	status := make(chan syscall.WaitStatus, 1)
	watched.byPID[pid] = status
	return pid, status, nil
}

// Reap is wait4(2) for any child. It also passes on the status of a child that Start has started.
func Reap(options int) (pid int, status syscall.WaitStatus, err error) {
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		pid, err = syscall.Wait4(-1, &status, options, nil)
	}
	watched.Lock()
	defer watched.Unlock()
	if waiter := watched.byPID[pid]; waiter != nil {
		delete(watched.byPID, pid)
		waiter <- status
	}
	return pid, status, err
}
