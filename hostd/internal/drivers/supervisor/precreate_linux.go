package supervisor

import (
	"context"
	"errors"
	"time"
)

// closeTimeout is how long a primed supervisor gets to undo its work.
const closeTimeout = time.Minute

// Primed is a supervisor that has prepared a run, and waits for Launch or Discard.
// If the daemon dies first, it undoes its work and ends.
type Primed struct {
	spare   *spare
	program Program
}

// Prime prepares p's run, which has not begun by that.
func (l *Launcher) Prime(ctx context.Context, p Program) (*Primed, error) {
	s, err := l.send(verbPrime, p)
	if err != nil {
		return nil, err
	}
	primed := &Primed{s, p}
	answer, err := s.link.greeting(ctx)
	if err == nil && answer.Kind != reportPrimed {
		err = errors.New(answer.Error)
	}
	if err != nil {
		primed.Discard()
		return nil, err
	}
	return primed, nil
}

// Launch is Launcher.Launch for the prepared run.
func (p *Primed) Launch(ctx context.Context) (*Handle, error) {
	_ = p.spare.link.command(command{Verb: verbLaunch}) // the read fails too
	return p.spare.await(ctx, p.program)
}

// Discard returns when the supervisor has ended.
func (p *Primed) Discard() {
	p.spare.link.conn.Close()
	overdue := time.AfterFunc(closeTimeout, func() { _ = p.spare.cmd.Process.Kill() })
	defer overdue.Stop()
	_ = p.spare.cmd.Wait() // its status says nothing
}
