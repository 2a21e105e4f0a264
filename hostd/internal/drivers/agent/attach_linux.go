package agent

import (
	"io"
	"sync"
	"syscall"
	"time"

	"rouse/internal/model/channel"
)

// attachTimeout is how long the main process's output waits for a client.
const attachTimeout = time.Minute

// Attachment gives the standard streams of a machine's main process to one client. The process
// starts as usual, and its output waits for the client. Without a client it runs to its end with
// no input, unless it has a terminal or has had only part of its input: it is then hung up.
//
// Its owner calls Apply, Started and Finish, in that order. All do nothing on a nil Attachment.
type Attachment struct {
	process
	logOut, logErr io.Writer
	privateOutput  bool
	status         chan syscall.WaitStatus
	claims         chan *call
	// unclaimable is closed when no client can claim the process any more.
	unclaimable chan struct{}
	abandoned   chan struct{}
	abandon     sync.Once
	finished    chan struct{}
}

// NewAttachment returns nil if spec is. The two writers are the machine's log.
func NewAttachment(spec *channel.Attachment, owner *syscall.Credential, logOut, logErr io.Writer) (*Attachment, error) {
	if spec == nil {
		return nil, nil
	}
	streams, err := newStdio(spec.Terminal, owner)
	if err != nil {
		return nil, err
	}
	status := make(chan syscall.WaitStatus, 1)
	return &Attachment{
		process:       process{stdio: streams, exited: status},
		logOut:        logOut,
		logErr:        logErr,
		privateOutput: spec.PrivateOutput,
		status:        status,
		claims:        make(chan *call),
		unclaimable:   make(chan struct{}),
		abandoned:     make(chan struct{}),
		finished:      make(chan struct{}),
	}, nil
}

// Apply gives the streams to the main process, which is about to start.
func (a *Attachment) Apply(attr *syscall.ProcAttr) {
	if a != nil {
		a.stdio.Apply(attr)
	}
}

// Started takes the id of the main process.
func (a *Attachment) Started(pid int) {
	if a != nil {
		a.pid = pid
		a.closeChildEnds()
		go a.run()
	}
}

// Finish takes the main process's exit, and returns when the client has all the output, or has gone.
func (a *Attachment) Finish(status syscall.WaitStatus) {
	if a != nil {
		a.status <- status
		<-a.finished
	}
}

// Abandon drops the client, or ends the wait for one, so that a machine which is killed does not wait in Finish.
func (a *Attachment) Abandon() {
	if a != nil {
		a.abandon.Do(func() { close(a.abandoned) })
	}
}

// claim reports whether c has become the client.
func (a *Attachment) claim(c *call) bool {
	if a == nil {
		return false
	}
	select {
	case a.claims <- c:
		return true
	case <-a.unclaimable:
		return false
	}
}

func (a *Attachment) run() {
	defer close(a.finished)
	defer a.close()
	var c *call
	select {
	case c = <-a.claims:
	case <-a.abandoned:
	case <-time.After(attachTimeout):
	}
	close(a.unclaimable)
	if c == nil {
		a.copyOutputTo(io.Discard, io.Discard)
		a.runAlone(false)
		a.awaitOutput()
		return
	}
	go func() {
		select {
		case <-a.abandoned:
			c.stream.Close()
		case <-a.finished:
		}
	}()
	a.serve(c)
}

func (a *Attachment) serve(c *call) {
	_ = c.Send(channel.Ready, nil) // if this fails, c.ctx ends
	var feeding sync.WaitGroup
	feeding.Go(func() { a.feed(c.input) })
	a.copyOutputTo(c.Writer(channel.Stdout), c.Writer(channel.Stderr))
	status, exited := a.follow(c)
	if !exited {
		cutShort := c.input.cutShort()
		if !cutShort && !a.isTerminal() {
			feeding.Wait() // input that is complete is still delivered
		}
		status = a.runAlone(cutShort)
	}
	a.awaitOutput()
	c.finish(exitOf(status), nil)
}

// runAlone returns the exit of a process that has no client.
func (a *Attachment) runAlone(inputCutShort bool) syscall.WaitStatus {
	if inputCutShort || a.isTerminal() {
		return a.hangUp()
	}
	a.endInput()
	return <-a.exited
}

// copyOutputTo gives the output to a client, and what is not private to the machine's log too.
func (a *Attachment) copyOutputTo(out, errOut io.Writer) {
	if a.isTerminal() { // what is typed at a prompt is not for everybody who may read logs
		a.copyOutput(out, nil)
		return
	}
	if !a.privateOutput {
		out = tee{a.logOut, out}
	}
	a.copyOutput(out, tee{a.logErr, errOut})
}

// tee is io.MultiWriter, but for going on with one writer when the other has failed.
type tee [2]io.Writer

func (t tee) Write(p []byte) (int, error) {
	for _, w := range t {
		_, _ = w.Write(p) // a log may lose lines, and a client that has gone needs none
	}
	return len(p), nil
}
