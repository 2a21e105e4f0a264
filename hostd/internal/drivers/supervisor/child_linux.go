package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"rouse/hostd/internal/sys/proctree"
	"rouse/hostd/internal/sys/unixsocket"
)

// child is a supervisor that this node has started, until a Handle takes the supervisor over.
type child struct {
	control *controlConn
	cmd     *exec.Cmd
}

// startChild runs the executable at path as a supervisor, which then waits for its first command.
func startChild(path string) (*child, error) {
	conn, childEnd, err := unixsocket.Pair()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	cmd := &exec.Cmd{
		Path: path,
		Args: []string{processName},
		// The supervisor gets none of the node's environment, because the app could read it in /proc.
		Env:         []string{"GOMAXPROCS=2"},
		Dir:         "/",
		ExtraFiles:  []*os.File{childEnd}, // becomes nodeFD
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		conn.Close()
		return nil, err
	}
	return &child{control: newControlConn(conn), cmd: cmd}, nil
}

// awaitLaunch waits for the answer to a verbLaunch, and returns a Handle for the program's run.
func (c *child) awaitLaunch(ctx context.Context, p Program) (*Handle, error) {
	answer, err := c.control.receiveReport(ctx)
	if err == nil && answer.Kind == reportRunning {
		return newHandle(c.control, c.cmd, p.Dir, answer), nil
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		// The node is shutting down. A boot in progress continues, for the next node to adopt.
		c.control.close()
		return nil, ctx.Err()
	}
	c.kill()
	switch {
	case err != nil:
		proctree.KillOrphans(c.cmd.Process.Pid, p.Marker)
		return nil, fmt.Errorf("the supervisor did not answer: %w", err)
	case answer.Kind == reportAlreadyBegun:
		return Attach(ctx, p.Dir, p.Run)
	}
	return nil, errors.New(answer.Error)
}

// kill ends the supervisor and reaps it.
func (c *child) kill() {
	c.control.close()
	_ = c.cmd.Process.Kill() // the supervisor may have exited already
	_ = c.cmd.Wait()
}
