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

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/proctree"
)

const (
	spares = 2
	// refillDelay keeps a new spare's start-up from competing for a core with
	// the program that took the last one.
	refillDelay = 50 * time.Millisecond
)

// Launcher starts programs under supervisors. It keeps a few supervisors
// waiting, so that a launch costs one exec and not two.
type Launcher struct {
	dieWithParent bool
	executable    *os.File // nil for the daemon's own
	idle          chan *child
	used          chan struct{}
	stop          chan struct{}
	filling       sync.WaitGroup
}

type child struct {
	control *controlConn
	cmd     *exec.Cmd
}

// NewLauncher returns a Launcher, which the caller must close. With tethered, its
// programs end when the daemon does. image, if it has any bytes and can be run, is a
// supervisor to use in place of the daemon's own binary.
func NewLauncher(tethered bool, image []byte) *Launcher {
	l := &Launcher{dieWithParent: tethered, executable: inMemory(image), idle: make(chan *child, spares), used: make(chan struct{}, 1), stop: make(chan struct{})}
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
	l.executable.Close()
}

// Launch begins p's run, or finds it if it has begun before.
func (l *Launcher) Launch(ctx context.Context, p Program) (*Handle, error) {
	s, err := l.send(verbLaunch, p)
	if err != nil {
		return nil, fmt.Errorf("start a supervisor: %w", err)
	}
	return s.await(ctx, p)
}

func (s *child) await(ctx context.Context, p Program) (*Handle, error) {
	greeting, err := s.control.receiveReport(ctx)
	if err == nil && greeting.Kind == reportRunning {
		return newHandle(s.control, s.cmd, p.Dir, greeting), nil
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		s.control.conn.Close() // a boot goes on, for the next daemon to adopt
		return nil, ctx.Err()
	}
	s.discard()
	switch {
	case err != nil:
		proctree.KillOrphans(s.cmd.Process.Pid, p.Marker)
		return nil, fmt.Errorf("the supervisor did not answer: %w", err)
	case greeting.Kind == reportAlreadyBegun:
		return Attach(ctx, p.Dir, p.Run)
	}
	return nil, errors.New(greeting.Error)
}

// send gives p to a spare, or to a new supervisor if no spare is alive.
func (l *Launcher) send(how verb, p Program) (*child, error) {
	select {
	case l.used <- struct{}{}:
	default:
	}
	p.DieWithParent = l.dieWithParent
	launch := command{Verb: how, Program: &p}
	select {
	case s := <-l.idle:
		if s.control.sendCommand(launch) == nil {
			return s, nil
		}
		s.discard()
	default:
	}
	s, err := l.startSpare()
	if err != nil {
		return nil, err
	}
	if err := s.control.sendCommand(launch); err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

func (l *Launcher) refill() {
	for {
		for len(l.idle) < spares {
			s, err := l.startSpare()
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

// inMemory returns a file with no name, so that an upgrade leaves none behind, or nil.
func inMemory(image []byte) *os.File {
	if len(image) == 0 {
		return nil
	}
	fd, err := unix.MemfdCreate(processName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), processName)
	defer file.Close()
	if _, err := file.Write(image); err != nil {
		return nil
	}
	readOnly, _ := os.Open(pathOf(file)) // some kernels run no file that is open for writing
	return readOnly
}

func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

func (l *Launcher) startSpare() (*child, error) {
	if l.executable != nil {
		if s, err := startFrom(pathOf(l.executable)); err == nil { // a server may forbid it
			return s, nil
		}
	}
	return startFrom("/proc/self/exe") // still this release, even once the file is replaced
}

func startFrom(path string) (*child, error) {
	conn, theirs, err := SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	ours := newControlConn(conn)
	cmd := &exec.Cmd{
		Path: path,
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
	return &child{ours, cmd}, nil
}

func (s *child) discard() {
	s.control.conn.Close()
	_ = s.cmd.Process.Kill() // it may have exited
	_ = s.cmd.Wait()
}
