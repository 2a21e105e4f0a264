package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/drivers/sandbox"
	"rouse/hostd/internal/drivers/supervisor"
	"rouse/internal/model/machine"
)

// Kind names the workload that NewWorkload makes.
const Kind = "container"

const createTimeout = time.Minute

// runSpec is what the daemon tells a container's supervisor.
type runSpec struct {
	Runc, Init            string
	ID, Addr              string
	Size                  machine.Guest
	Tree, Scratch, Volume string
	LimitsSwap            bool
	Holdings              sandbox.KernelResources
	App                   guest.App
}

// container is the supervisor's side of a run.
type container struct {
	supervisor.WorkloadConfig
	runSpec
	hold    *sandbox.ResourceLock
	output  *supervisor.Output
	control net.Conn
	init    *os.Process
}

// NewWorkload is for supervisor.Kinds.
func NewWorkload(setting supervisor.WorkloadConfig) (supervisor.Workload, error) {
	c := &container{WorkloadConfig: setting}
	return c, json.Unmarshal(setting.Details, &c.runSpec)
}

func (c *container) Prepare() (err error) {
	if c.hold, err = c.Holdings.Acquire(c.Dir, false); err != nil {
		return err
	}
	if c.output, err = supervisor.NewOutput(); err != nil {
		return err
	}
	var theirs *os.File
	if c.control, theirs, err = supervisor.SocketPair(); err != nil {
		return err
	}
	pid, err := c.create(theirs)
	theirs.Close()
	if err != nil {
		return err
	}
	if c.init, err = os.FindProcess(pid); err != nil {
		return err
	}
	if err := c.Holdings.Endpoint.AddVeth(pid); err != nil {
		return err
	}
	return c.ask(guest.Encode(c.App))
}

// ask sends one of the two Starts: the first has the app, and the second runs it.
func (c *container) ask(payload []byte) error {
	_ = c.control.SetDeadline(time.Now().Add(createTimeout)) // the calls below fail too
	defer func() { _ = c.control.SetDeadline(time.Time{}) }()
	sendErr := guest.Send(c.control, guest.Start, payload)
	switch kind, reason, err := guest.Receive(c.control); {
	case err != nil && c.Holdings.Group.OOMKills() > 0:
		return fmt.Errorf("%d MB is too little memory for a container", c.Size.Memory())
	case err != nil:
		return fmt.Errorf("the container's init did not answer: %w", errors.Join(sendErr, err))
	case kind == guest.StartFailed:
		return errors.New(string(reason))
	}
	return nil
}

func (c *container) Start() (string, error) { return c.Addr, c.ask(nil) }

func (c *container) Wait() supervisor.Outcome {
	c.Logs.Note("started in a container at " + c.Addr)
	c.output.Log(c.Logs)
	defer c.output.Flush()
	kind, payload, err := guest.Receive(c.control)
	status := c.reap()
	oomKills := c.Holdings.Group.OOMKills()
	if err != nil || kind != guest.Exited {
		return supervisor.Outcome{Exit: sandbox.MarkOOMKilled(status, oomKills)}
	}
	return supervisor.Outcome{Exit: sandbox.ExitOf(payload, oomKills)}
}

// reap ends the init, and with it the container's processes and mounts.
func (c *container) reap() machine.Exit {
	c.Kill()
	state, err := c.init.Wait()
	if err != nil {
		return supervisor.Failure("its exit status was lost: " + err.Error())
	}
	return supervisor.ExitOf(state.Sys().(syscall.WaitStatus))
}

// Signal and Kill ignore errors, which mean that the container has ended.
func (c *container) Signal(signal syscall.Signal) {
	_ = c.Holdings.Group.Thaw()
	_ = c.control.SetWriteDeadline(time.Now().Add(time.Second))
	_ = guest.Send(c.control, guest.Signal, []byte{byte(signal)})
}

func (c *container) Kill() {
	_ = c.init.Kill()
	_ = c.Holdings.Group.Thaw()
}

func (c *container) Close() {
	if c.init != nil {
		c.reap() // again, unless the app never ran
	}
	if c.hold != nil {
		if err := c.hold.Free(); err != nil {
			c.Logs.Note("could not clean up: " + err.Error())
		}
	}
}
