package supervisor

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/model/machine"
)

// listen makes the run reachable to later daemons.
func (r *run) listen() error {
	return withSocketPath(r.Dir, func(path string) error {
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
		r.attach(newControlConn(conn), false)
	}
}

// attach greets a daemon and obeys it until it goes away. launcher is set for
// the daemon that began the run.
func (r *run) attach(l *controlConn, launcher bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns[l] = struct{}{}
	greeting := report{Kind: reportRunning, Run: r.Run, Addr: r.addr}
	if t, ok := r.workload.(*processTree); ok && !launcher {
		greeting.Frozen = t.frozen()
	}
	_ = l.sendReport(greeting) // the read below fails too
	go func() {
		for c := (command{}); l.decoder.Decode(&c) == nil; c = (command{}) {
			r.execute(c, l.sendReport)
		}
		if launcher && r.DieWithParent {
			r.execute(command{Verb: verbKill}, unheard)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.conns, l)
		l.conn.Close()
	}()
}

// relaySignals passes signals sent to the supervisor on to the program.
func (r *run) relaySignals(signals <-chan os.Signal) {
	for s := range signals {
		if s != syscall.SIGHUP { // which asks for a reload
			r.interruptedAt.Store(new(time.Now()))
		}
		if number, ok := s.(syscall.Signal); ok {
			r.execute(command{Verb: verbSignal, Signal: machine.Signal(unix.SignalName(number))}, unheard)
		}
	}
}

func unheard(report) error { return nil }

// execute gives no answer once the run is ending: the last report stands for it.
func (r *run) execute(c command, send func(report) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answer := func(frozen []int, err error) {
		done := report{Kind: reportDone, ID: c.ID, Frozen: frozen}
		if err != nil {
			done.Error = err.Error()
		}
		_ = send(done) // the next read fails too
	}
	t, isTree := r.workload.(*processTree)
	switch {
	case r.ended:
	case c.Verb == verbSnapshot:
		go func(p *snapshotAttempt) {
			<-p.done
			if p.err != nil {
				answer(nil, p.err)
			}
		}(r.beginSnapshotLocked())
	case !r.cancelSnapshotLocked():
	case c.Verb == verbCancelSnapshot:
		answer(nil, nil)
	case c.Verb == verbFreeze && isTree:
		answer(t.freeze())
	case c.Verb == verbThaw && isTree:
		t.thaw()
		answer(nil, nil)
	case c.Verb == verbSignal:
		r.workload.Signal(unix.SignalNum(string(c.Signal)))
		answer(nil, nil)
	case c.Verb == verbKill:
		r.workload.Kill()
		answer(nil, nil)
	default:
		answer(nil, fmt.Errorf("a version %d supervisor cannot %s", version, c.Verb))
	}
}
