package supervisor

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/proctree"
	"rouse/internal/machine"
)

// listen makes the run reachable to later daemons.
func (r *run) listen() error {
	return withSocketPath(r.program.Dir, func(path string) error {
		_ = os.Remove(path) // left by a supervisor that was killed
		listener, err := net.Listen("unix", path)
		if err == nil {
			go r.accept(listener)
		}
		return err
	})
}

func (r *run) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		r.attach(newLink(conn), false)
	}
}

// attach greets a daemon and obeys it until it goes away.
func (r *run) attach(l *link, tethered bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links[l] = struct{}{}
	_ = l.report(report{Kind: reportRunning, Run: r.program.Run, Port: int(r.port), Frozen: r.frozen != nil}) // the read below fails too
	go func() {
		for c := (command{}); l.decoder.Decode(&c) == nil; c = (command{}) {
			done := report{Kind: reportDone, ID: c.ID}
			if err := r.obey(c); err != nil {
				done.Error = err.Error()
			}
			_ = l.report(done)
		}
		if tethered {
			_ = r.obey(command{Verb: verbKill})
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.links, l)
		l.conn.Close()
	}()
}

// relay passes signals sent to the supervisor on to the program.
func (r *run) relay(signals <-chan os.Signal) {
	for s := range signals {
		r.interrupted.Store(true)
		if number, ok := s.(syscall.Signal); ok {
			_ = r.obey(command{Verb: verbSignal, Signal: machine.Signal(unix.SignalName(number))})
		}
	}
}

func (r *run) obey(c command) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil
	}
	switch c.Verb {
	case verbFreeze:
		r.frozen, err = proctree.Freeze(os.Getpid())
	case verbThaw:
		r.thawLocked()
	case verbSignal:
		r.thawLocked()
		_ = syscall.Kill(r.pid, unix.SignalNum(string(c.Signal))) // it may just have exited
	case verbKill:
		proctree.Kill(os.Getpid())
	default:
		err = fmt.Errorf("a version %d supervisor cannot %s", version, c.Verb)
	}
	return err
}

func (r *run) thawLocked() {
	proctree.Thaw(r.frozen)
	r.frozen = nil
}
