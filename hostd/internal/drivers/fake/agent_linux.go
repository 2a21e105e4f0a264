package fake

import (
	"context"
	"errors"
	"net"
	"os"

	"rouse/hostd/internal/drivers/agent"
	"rouse/internal/base/tasks"
)

// DialAgent returns a connection to a real agent, whose commands are children of the test, in its directory for temporary files.
func (i *instance) DialAgent(context.Context) (net.Conn, error) {
	if tasks.Over(i.exited) {
		return nil, errors.New("the machine is no longer running")
	}
	ours, theirs := net.Pipe()
	inside := &agent.Agent{Env: append([]string{"PATH=" + os.Getenv("PATH")}, i.env...), WorkDir: os.TempDir(), Start: agent.StartAndWait}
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
