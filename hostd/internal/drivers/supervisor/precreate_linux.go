package supervisor

import (
	"context"
	"errors"
	"time"
)

// discardTimeout is how long a discarded supervisor gets to clean up, before it is killed.
const discardTimeout = time.Minute

// Precreated is a supervisor that has prepared its workload, and waits for Launch or Discard. If the
// node dies first, the supervisor cleans up and exits.
type Precreated struct {
	child   *child
	program Program
}

// Precreate starts a supervisor that prepares the program's workload without starting the app. The
// run does not count as begun until Launch.
func (l *Launcher) Precreate(ctx context.Context, p Program) (*Precreated, error) {
	c, err := l.assign(verbPrecreate, p)
	if err != nil {
		return nil, err
	}
	precreated := &Precreated{child: c, program: p}
	answer, err := c.control.receiveReport(ctx)
	if err == nil && answer.Kind != reportPrecreated {
		err = errors.New(answer.Error)
	}
	if err != nil {
		precreated.Discard()
		return nil, err
	}
	return precreated, nil
}

// Launch begins the prepared run, as Launcher.Launch would.
func (p *Precreated) Launch(ctx context.Context) (*Handle, error) {
	_ = p.child.control.sendCommand(command{Verb: verbLaunch}) // if this fails, so does awaitLaunch
	return p.child.awaitLaunch(ctx, p.program)
}

// Discard has the supervisor clean up, and returns when the supervisor has exited.
func (p *Precreated) Discard() {
	p.child.control.close()
	overdue := time.AfterFunc(discardTimeout, func() { _ = p.child.cmd.Process.Kill() })
	defer overdue.Stop()
	_ = p.child.cmd.Wait() // no app ran, so the status means nothing
}
