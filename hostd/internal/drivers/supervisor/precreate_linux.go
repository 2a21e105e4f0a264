package supervisor

import (
	"context"
	"errors"
	"time"
)

// closeTimeout is how long a primed supervisor gets to undo its work.
const closeTimeout = time.Minute

// Precreated is a supervisor that has prepared a run, and waits for Launch or Discard.
// If the daemon dies first, it undoes its work and ends.
type Precreated struct {
	child   *child
	program Program
}

// Precreate prepares p's run, which has not begun by that.
func (l *Launcher) Precreate(ctx context.Context, p Program) (*Precreated, error) {
	s, err := l.send(verbPrecreate, p)
	if err != nil {
		return nil, err
	}
	primed := &Precreated{s, p}
	answer, err := s.control.receiveReport(ctx)
	if err == nil && answer.Kind != reportPrecreated {
		err = errors.New(answer.Error)
	}
	if err != nil {
		primed.Discard()
		return nil, err
	}
	return primed, nil
}

// Launch is Launcher.Launch for the prepared run.
func (p *Precreated) Launch(ctx context.Context) (*Handle, error) {
	_ = p.child.control.sendCommand(command{Verb: verbLaunch}) // the read fails too
	return p.child.await(ctx, p.program)
}

// Discard returns when the supervisor has ended.
func (p *Precreated) Discard() {
	p.child.control.conn.Close()
	overdue := time.AfterFunc(closeTimeout, func() { _ = p.child.cmd.Process.Kill() })
	defer overdue.Stop()
	_ = p.child.cmd.Wait() // its status says nothing
}
