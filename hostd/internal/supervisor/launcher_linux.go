package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"rouse/hostd/internal/proctree"
)

const (
	spares = 2
	// refillDelay keeps a new spare's start-up from competing for a core with
	// the program that took the last one.
	refillDelay = 25 * time.Millisecond
)

// Launcher starts programs under supervisors. It keeps a few supervisors
// waiting, so that a launch costs one exec and not two.
type Launcher struct {
	tethered bool
	idle     chan *spare
	used     chan struct{}
	stop     chan struct{}
	filling  sync.WaitGroup
}

type spare struct {
	link *link
	cmd  *exec.Cmd
}

// NewLauncher returns a Launcher, which the caller must close. With tethered, its
// programs end when the daemon does.
func NewLauncher(tethered bool) *Launcher {
	l := &Launcher{tethered: tethered, idle: make(chan *spare, spares), used: make(chan struct{}, 1), stop: make(chan struct{})}
	l.filling.Go(l.refill)
	return l
}

// Close ends the spare supervisors.
func (l *Launcher) Close() {
	close(l.stop)
	l.filling.Wait()
	for len(l.idle) > 0 {
		(<-l.idle).discard()
	}
}

// Launch begins p's run, or finds it if it has begun before.
func (l *Launcher) Launch(ctx context.Context, p Program) (*Handle, error) {
	s, err := l.send(verbLaunch, p)
	if err != nil {
		return nil, fmt.Errorf("start a supervisor: %w", err)
	}
	return s.await(ctx, p)
}

func (s *spare) await(ctx context.Context, p Program) (*Handle, error) {
	greeting, err := s.link.greeting(ctx)
	if err == nil && greeting.Kind == reportRunning {
		return newHandle(s.link, s.cmd, p.Dir, greeting), nil
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		s.link.conn.Close() // a boot goes on, for the next daemon to adopt
		return nil, ctx.Err()
	}
	s.discard()
	switch {
	case err != nil:
		proctree.KillOrphans(s.cmd.Process.Pid, p.Marker)
		return nil, fmt.Errorf("the supervisor did not answer: %w", err)
	case greeting.Kind == reportTaken:
		return Attach(ctx, p.Dir, p.Run)
	}
	return nil, errors.New(greeting.Error)
}

// send gives p to a spare, or to a new supervisor if no spare is alive.
func (l *Launcher) send(how verb, p Program) (*spare, error) {
	select {
	case l.used <- struct{}{}:
	default:
	}
	p.Tethered = l.tethered
	launch := command{Verb: how, Program: &p}
	select {
	case s := <-l.idle:
		if s.link.command(launch) == nil {
			return s, nil
		}
		s.discard()
	default:
	}
	s, err := startSpare()
	if err != nil {
		return nil, err
	}
	if err := s.link.command(launch); err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

func (l *Launcher) refill() {
	for {
		for len(l.idle) < spares {
			s, err := startSpare()
			if err != nil {
				break // the next launch meets the same error, and reports it
			}
			l.idle <- s
		}
		select {
		case <-l.stop:
			return
		case <-l.used:
			time.Sleep(refillDelay)
		}
	}
}

func startSpare() (*spare, error) {
	conn, theirs, err := SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	ours := newLink(conn)
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", // still this release, even once the file is replaced
		Args: []string{processName},
		// None of the daemon's environment, which the program could read here.
		Env:         []string{"GOMAXPROCS=2"},
		Dir:         "/",
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		ours.conn.Close()
		return nil, err
	}
	return &spare{ours, cmd}, nil
}

func (s *spare) discard() {
	s.link.conn.Close()
	_ = s.cmd.Process.Kill() // it may have exited
	_ = s.cmd.Wait()
}
