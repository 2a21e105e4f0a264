package supervisor

import (
	"fmt"
	"net"
	"os"
	"slices"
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

// attach greets a daemon and obeys it until it goes away. launcher is set for
// the daemon that began the run.
func (r *run) attach(l *link, launcher bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links[l] = struct{}{}
	greeting := report{Kind: reportRunning, Run: r.program.Run, Port: int(r.port)}
	if !launcher {
		greeting.Frozen = r.frozen()
	}
	_ = l.report(greeting) // the read below fails too
	go func() {
		for c := (command{}); l.decoder.Decode(&c) == nil; c = (command{}) {
			_ = l.report(r.obey(c))
		}
		if launcher && r.program.Tethered {
			r.obey(command{Verb: verbKill})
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
		if s != syscall.SIGHUP { // which asks for a reload
			r.interruptedAt.Store(new(time.Now()))
		}
		if number, ok := s.(syscall.Signal); ok {
			r.obey(command{Verb: verbSignal, Signal: machine.Signal(unix.SignalName(number))})
		}
	}
}

func (r *run) obey(c command) (done report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	done = report{Kind: reportDone, ID: c.ID}
	if r.ended {
		return done
	}
	var err error
	switch c.Verb {
	case verbFreeze:
		done.Frozen, err = proctree.Freeze(os.Getpid())
		r.putMainFirst(done.Frozen)
	case verbThaw:
		proctree.Thaw(r.tree())
	case verbSignal:
		proctree.Thaw(r.tree())
		_ = syscall.Kill(r.pid, unix.SignalNum(string(c.Signal))) // it may just have exited
	case verbKill:
		proctree.Kill(os.Getpid())
	default:
		err = fmt.Errorf("a version %d supervisor cannot %s", version, c.Verb)
	}
	if err != nil {
		done.Error = err.Error()
	}
	return done
}

// frozen returns the tree if it is frozen. It asks the kernel, since the daemon
// thaws a tree without telling its supervisor.
func (r *run) frozen() []int {
	if !proctree.Stopped(r.pid) {
		return nil
	}
	return r.tree()
}

func (r *run) tree() []int {
	tree := proctree.Descendants(os.Getpid())
	r.putMainFirst(tree)
	return tree
}

// putMainFirst makes the main process the last to thaw, so that a tree which a
// crash left half thawed still reads as frozen. Only its siblings precede it.
func (r *run) putMainFirst(tree []int) {
	if i := slices.Index(tree, r.pid); i > 0 {
		tree[0], tree[i] = tree[i], tree[0]
	}
}
