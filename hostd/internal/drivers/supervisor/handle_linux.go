package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"sync"
	"sync/atomic"

	"rouse/hostd/internal/sys/proctree"
	"rouse/internal/model/machine"
)

// Handle is the daemon's side of one run, and implements driver.Instance.
type Handle struct {
	control *controlConn
	addr    string
	lastID  atomic.Uint64
	answers chan report
	reading sync.WaitGroup

	// frozen is the tree while it is frozen. Commands never overlap.
	frozen []int

	exited      chan struct{} // closed by read, once the rest is set
	exit        machine.Exit
	snapshotted bool
}

// newHandle takes over l. cmd is nil unless the supervisor is our child.
func newHandle(l *controlConn, cmd *exec.Cmd, dir string, greeting report) *Handle {
	h := &Handle{
		control: l,
		addr:    greeting.Addr,
		frozen:  greeting.Frozen,
		answers: make(chan report, 2),
		exited:  make(chan struct{}),
	}
	h.reading.Go(func() {
		if h.read(dir, greeting.Run) && cmd != nil {
			_ = cmd.Wait() // only reaps: the status that matters is the program's
		}
	})
	return h
}

func exitedHandle(exit machine.Exit, parked bool) *Handle {
	h := &Handle{exited: make(chan struct{}), exit: exit, snapshotted: parked}
	close(h.exited)
	return h
}

// read receives reports, and returns whether the supervisor has finished.
func (h *Handle) read(dir string, run uint64) bool {
	defer h.control.conn.Close()
	for {
		var r report
		switch err := h.control.decoder.Decode(&r); {
		case errors.Is(err, net.ErrClosed):
			return false
		case err != nil:
			h.exit, h.snapshotted = readOutcome(dir, run)
		case r.Exit != nil:
			h.exit = *r.Exit
			h.snapshotted = r.Snapshotted
		default:
			// Only the newest command has a caller, but a park that it cancelled may answer later.
			if len(h.answers) == cap(h.answers) {
				select {
				case <-h.answers:
				default:
				}
			}
			h.answers <- r
			continue
		}
		close(h.exited)
		return true
	}
}

// readOutcome tells how a run whose supervisor is gone ended. If the supervisor was
// killed, the main process died with it, and the others are killed here.
func readOutcome(dir string, run uint64) (exit machine.Exit, parked bool) {
	if stored, ok := readRecord(dir, exitName, run); ok && (stored.Snapshot == nil || stored.resumable()) {
		return stored.Exit, stored.resumable()
	}
	if owner, ok := readRecord(dir, runName, run); ok && owner.BootID == bootID() {
		proctree.KillOrphans(owner.PID, owner.Marker)
		return Failure("its supervisor was killed"), false
	}
	return Failure("its server restarted"), false
}

// Addr returns the address of the app's service, if a supervisor was found.
func (h *Handle) Addr() string { return h.addr }

// Snapshotted reports whether the supervisor has ended, and the run has not.
func (h *Handle) Snapshotted() bool {
	select {
	case <-h.exited:
		return h.snapshotted
	default:
		return false
	}
}

// Snapshot returns once the supervisor has ended, or has failed to park the run.
func (h *Handle) Snapshot(ctx context.Context) error { return h.call(ctx, command{Verb: verbSnapshot}) }

// CancelSnapshot returns once no park is under way. One may have finished even so.
func (h *Handle) CancelSnapshot(ctx context.Context) error {
	return h.call(ctx, command{Verb: verbCancelSnapshot})
}

// FreedMB is zero, since frozen processes keep their memory.
func (h *Handle) FreedMB() int { return 0 }

// FoundSuspended reports whether the tree was frozen when the daemon connected.
func (h *Handle) FoundSuspended() bool { return len(h.frozen) > 0 }

// Exited is closed when the run has ended, or has been parked.
func (h *Handle) Exited() <-chan struct{} { return h.exited }

// Exit returns how the run ended.
func (h *Handle) Exit() machine.Exit { return h.exit }

// Suspend freezes the process tree.
func (h *Handle) Suspend(ctx context.Context, _ <-chan struct{}) error {
	return h.call(ctx, command{Verb: verbFreeze})
}

// Resume thaws the process tree, by itself if it can: waking the supervisor
// takes as long as waking the program. At worst, a number that was freed
// meanwhile gives a stray SIGCONT to a process of the same user.
func (h *Handle) Resume(ctx context.Context) error {
	if h.frozen == nil {
		return h.call(ctx, command{Verb: verbThaw})
	}
	select {
	case <-h.exited:
	default:
		proctree.Thaw(h.frozen)
	}
	h.frozen = nil
	return nil
}

// Signal thaws the process tree and signals the main process.
func (h *Handle) Signal(ctx context.Context, signal machine.Signal) error {
	return h.call(ctx, command{Verb: verbSignal, Signal: signal})
}

// Kill kills the process tree.
func (h *Handle) Kill(ctx context.Context) error { return h.call(ctx, command{Verb: verbKill}) }

// Release disconnects from the supervisor.
func (h *Handle) Release() {
	if h.control != nil {
		h.control.conn.Close()
		h.reading.Wait()
	}
}

func (h *Handle) call(ctx context.Context, c command) error {
	if h.control == nil {
		return nil
	}
	c.ID = h.lastID.Add(1)
	sendErr := h.control.sendCommand(c) // fails when the supervisor has gone, which read reports
	for {
		select {
		case <-h.exited:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%s: the supervisor did not answer: %w", c.Verb, errors.Join(sendErr, ctx.Err()))
		case answer := <-h.answers:
			if answer.ID != c.ID {
				continue
			}
			h.frozen = answer.Frozen
			if answer.Error != "" {
				return fmt.Errorf("%s: %s", c.Verb, answer.Error)
			}
			return nil
		}
	}
}
