package supervisor

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/sys/unixsocket"
	"rouse/internal/model/machine"
)

// listen opens control.sock, through which a restarted node reaches the supervisor.
func (r *run) listen() error {
	listener, err := unixsocket.Listen(filepath.Join(r.Dir, socketFile))
	if err != nil {
		return err
	}
	go agent.Accept(listener, func(conn net.Conn) { r.addConn(newControlConn(conn), false) })
	return nil
}

// addConn tells a node that the workload runs, and serves the node's commands in the background.
// isParent is set for the node that launched this supervisor.
func (r *run) addConn(node *controlConn, isParent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns[node] = struct{}{}
	running := report{Kind: reportRunning, Run: r.Run, Addr: r.addr, HasAgent: true}
	if tree, ok := r.workload.(*processTree); ok && !isParent {
		running.Frozen = tree.frozen()
	}
	_ = node.sendReport(running) // if this fails, so does the read in serveConn
	go r.serveConn(node, isParent)
}

// serveConn executes a node's commands until the node disconnects.
func (r *run) serveConn(node *controlConn, isParent bool) {
	for {
		c, err := node.receiveCommand()
		if err != nil {
			break
		}
		r.execute(c, node.sendReport)
	}
	if isParent && r.DieWithParent {
		r.execute(command{Verb: verbKill}, discardReport)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, node)
	node.close()
}

// relaySignals passes the signals that the supervisor receives on to the app.
func (r *run) relaySignals(signals <-chan os.Signal) {
	for received := range signals {
		if received != syscall.SIGHUP { // SIGHUP asks for a reload, not an exit
			r.interruptedAt.Store(new(time.Now()))
		}
		if number, ok := received.(syscall.Signal); ok {
			r.execute(command{Verb: verbSignal, Signal: machine.Signal(unix.SignalName(number))}, discardReport)
		}
	}
}

// discardReport takes the reply to a command that the supervisor gave itself.
func discardReport(report) error { return nil }

// execute carries out one command, and replies through send. It does not reply once the workload has
// exited or been snapshotted: the reportExited that follows answers every pending command.
func (r *run) execute(c command, send func(report) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return
	}
	reply := func(frozen []int, err error) {
		done := report{Kind: reportDone, ID: c.ID, Frozen: frozen}
		if err != nil {
			done.Error = err.Error()
		}
		_ = send(done) // if this fails, so does the next read
	}
	if c.Verb == verbSnapshot {
		attempt := r.beginSnapshotLocked()
		go func() {
			<-attempt.done
			if attempt.err != nil {
				reply(nil, attempt.err)
			}
		}()
		return
	}
	// Every other command needs a running workload, and so first cancels a snapshot in progress.
	stillRunning := r.cancelSnapshotLocked()
	if stillRunning {
		frozen, err := r.applyLocked(c)
		reply(frozen, err)
	}
}

// applyLocked carries out a command on a running workload. After a freeze it returns the frozen processes.
func (r *run) applyLocked(c command) (frozen []int, err error) {
	tree, isTree := r.workload.(*processTree)
	switch {
	case c.Verb == verbCancelSnapshot: // execute has done that
	case c.Verb == verbFreeze && isTree:
		return tree.freeze()
	case c.Verb == verbThaw && isTree:
		tree.thaw()
	case c.Verb == verbSignal:
		r.workload.Signal(unix.SignalNum(string(c.Signal)))
	case c.Verb == verbKill:
		r.workload.Kill()
	default:
		return nil, fmt.Errorf("a version %d supervisor cannot %s", version, c.Verb)
	}
	return nil, nil
}
