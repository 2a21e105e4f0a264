package fake

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"rouse/hostd/internal/drivers/agent"
	"rouse/internal/base/tasks"
)

// DialAgent returns a connection to a real agent, whose commands are children of the test, in its directory for temporary files.
func (i *instance) DialAgent(context.Context) (net.Conn, error) {
	if tasks.Over(i.exited) {
		return nil, errors.New("the machine is no longer running")
	}
	ours, theirs := net.Pipe()
	inside := &agent.Agent{Env: append([]string{"PATH=" + os.Getenv("PATH")}, i.env...), WorkDir: os.TempDir(), Start: startChild}
	served := make(chan struct{})
	go func() {
		defer close(served)
		inside.Serve(theirs)
	}()
	go func() {
		select {
		case <-i.exited:
			theirs.Close()
		case <-served:
		}
	}()
	return ours, nil
}

// startChild waits for its own child alone, since the test has others.
func startChild(path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	pid, err := syscall.ForkExec(path, args, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	go func() {
		var status syscall.WaitStatus
		for err := error(syscall.EINTR); errors.Is(err, syscall.EINTR); {
			_, err = syscall.Wait4(pid, &status, 0, nil)
		}
		exited <- status
	}()
	return pid, exited, nil
}
