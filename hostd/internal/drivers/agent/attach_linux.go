package agent

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"rouse/internal/model/channel"
)

const (
	// attachTimeout is how long the main process's output waits for a client.
	attachTimeout = time.Minute
	// maxLogged is how much of each stream is copied to the machine's log while a client gets it.
	maxLogged = 256 << 10
)

// Attachment gives the standard streams of a machine's main process to one client. The process
// starts as usual, and its output waits for the client. Without a client it runs to its end with
// no input, unless it has a terminal or has had only part of its input: it is then hung up.
//
// Its owner calls Apply, Started and Finish, in that order. All do nothing on a nil Attachment.
type Attachment struct {
	process
	logOut, logErr io.Writer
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
		process:     process{stdio: streams, exited: status},
		logOut:      logOut,
		logErr:      logErr,
		status:      status,
		claims:      make(chan *call),
		unclaimable: make(chan struct{}),
		abandoned:   make(chan struct{}),
		finished:    make(chan struct{}),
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
		a.copyOutput(a.outputTo(io.Discard, a.logOut), a.outputTo(io.Discard, a.logErr))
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
	a.copyOutput(a.outputTo(c.Writer(channel.Stdout), a.logOut), a.outputTo(c.Writer(channel.Stderr), a.logErr))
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

func (a *Attachment) outputTo(client, log io.Writer) io.Writer {
	if a.isTerminal() { // what is typed at a prompt is not for everybody who may read logs
		return client
	}
	return &loggedOutput{client: client, log: log}
}

// loggedOutput gives a stream to the client, and copies it to the log for as long as it is a
// little text. Anything else is a result, such as a dump, which the log would mangle and expose.
type loggedOutput struct {
	client, log io.Writer
	// delivered counts what the client has got.
	delivered int
	stopped   bool
}

func (o *loggedOutput) Write(p []byte) (int, error) {
	if _, err := o.client.Write(p); err == nil && o.client != io.Discard {
		o.delivered += len(p)
	}
	switch {
	case o.stopped:
	case o.delivered > maxLogged || bytes.IndexByte(p, 0) >= 0:
		o.stopped = true
		fmt.Fprintf(o.log, "\n[the rest is binary or over %d KiB, and is not logged]\n", maxLogged>>10)
	default:
		_, _ = o.log.Write(p) // a log may lose lines
	}
	return len(p), nil
}
