package localnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// process is one of a node's processes. A goroutine watches it until it exits, and await waits for that goroutine.
type process struct {
	*os.Process
	exited chan struct{}
	// err says how a child ended, once exited is closed. The kernel tells only a parent of that.
	err error
}

func watchChild(cmd *exec.Cmd) *process {
	p := &process{Process: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
	}()
	return p
}

// await waits for the process to exit, and kills it if that takes too long.
func (p *process) await() error {
	select {
	case <-p.exited:
		return p.err
	case <-time.After(timeout):
	}
	late := fmt.Errorf("the node's process %d did not exit within %s", p.Pid, timeout)
	_ = p.Kill() // it may have just exited
	select {
	case <-p.exited:
		return late
	case <-time.After(timeout):
		return errors.Join(late, errors.New("kill -9 did not end it either"))
	}
}
