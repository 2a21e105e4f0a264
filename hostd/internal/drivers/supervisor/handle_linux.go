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

// Handle is the node's connection to one supervisor. For a tree of processes it is the whole
// driver.Instance; containers and VMs wrap it in a sandbox.Run. Its commands must not overlap, and
// do nothing once the supervisor has ended.
type Handle struct {
	control  *controlConn // nil if the supervisor was gone when the Handle was made
	dir      string
	addr     string
	hasAgent bool
	lastID   atomic.Uint64
	replies  chan report
	reader   sync.WaitGroup

	// frozen lists the processes of a frozen tree, and is nil otherwise.
	frozen []int

	exited      chan struct{} // closed once exit and snapshotted are set
	exit        machine.Exit
	snapshotted bool
}

// newHandle takes ownership of a connection whose first report was running. cmd is nil unless the
// supervisor is a child of this process, which then has to reap it.
func newHandle(control *controlConn, cmd *exec.Cmd, dir string, running report) *Handle {
	h := &Handle{
		control:  control,
		dir:      dir,
		addr:     running.Addr,
		hasAgent: running.HasAgent,
		frozen:   running.Frozen,
		replies:  make(chan report, 2),
		exited:   make(chan struct{}),
	}
	h.reader.Go(func() {
		supervisorEnded := h.readReports(dir, running.Run)
		if supervisorEnded && cmd != nil {
			_ = cmd.Wait() // the supervisor's own status says nothing about the app
		}
	})
	return h
}

// exitedHandle returns a Handle for a supervisor that is gone.
func exitedHandle(exit machine.Exit, snapshotted bool) *Handle {
	h := &Handle{exited: make(chan struct{})}
	h.setExited(exit, snapshotted)
	return h
}

func (h *Handle) setExited(exit machine.Exit, snapshotted bool) {
	h.exit = exit
	h.snapshotted = snapshotted
	close(h.exited)
}

func (h *Handle) hasExited() bool {
	select {
	case <-h.exited:
		return true
	default:
		return false
	}
}

// readReports receives reports until the supervisor ends or the Handle is released.
func (h *Handle) readReports(dir string, run uint64) (supervisorEnded bool) {
	defer h.control.close()
	for {
		var r report
		err := h.control.decoder.Decode(&r)
		switch {
		case errors.Is(err, net.ErrClosed): // by Release
			return false
		case err != nil: // the supervisor ended without a last report
			exit, snapshotted := recoverOutcome(dir, run)
			h.setExited(exit, snapshotted)
			return true
		case r.Exit != nil:
			h.setExited(*r.Exit, r.Snapshotted)
			return true
		}
		h.queueReply(r)
	}
}

// queueReply never blocks: it drops the oldest reply if the queue is full. Only the newest command has
// a caller waiting. The queue has room for two replies, because a snapshot that the newest command
// cancelled may send its own reply afterwards.
func (h *Handle) queueReply(r report) {
	if len(h.replies) == cap(h.replies) {
		select {
		case <-h.replies:
		default:
		}
	}
	h.replies <- r
}

// Addr returns the address of the app's service. It is empty if no supervisor was found.
func (h *Handle) Addr() string { return h.addr }

// Exited returns a channel that is closed when the run has ended or has been snapshotted.
func (h *Handle) Exited() <-chan struct{} { return h.exited }

// Exit returns how the run ended. It is valid after Exited is closed, unless the run is snapshotted.
func (h *Handle) Exit() machine.Exit { return h.exit }

// Snapshot has the workload save itself. It returns nil once the supervisor has ended, and an error
// if the snapshot failed. If ctx ends first, the snapshot continues until CancelSnapshot.
func (h *Handle) Snapshot(ctx context.Context) error { return h.call(ctx, command{Verb: verbSnapshot}) }

// CancelSnapshot returns once no snapshot is in progress. The cancellation may have come too late,
// which Snapshotted then shows.
func (h *Handle) CancelSnapshot(ctx context.Context) error {
	return h.call(ctx, command{Verb: verbCancelSnapshot})
}

// Snapshotted reports whether the supervisor has ended and left a snapshot of the run.
func (h *Handle) Snapshotted() bool { return h.hasExited() && h.snapshotted }

// FoundSuspended reports whether the process tree was frozen when the node connected.
func (h *Handle) FoundSuspended() bool { return len(h.frozen) > 0 }

// Suspend freezes the process tree. That is quick, so it cannot be cancelled.
func (h *Handle) Suspend(ctx context.Context, _ <-chan struct{}) error {
	return h.call(ctx, command{Verb: verbFreeze})
}

// FreedMB returns zero, since frozen processes keep their memory.
func (h *Handle) FreedMB() int { return 0 }

// Usage measures the process tree.
func (h *Handle) Usage(context.Context) (machine.Usage, error) {
	begun, err := readLatestRecord(h.dir, runFile)
	if err != nil {
		return machine.Usage{}, err
	}
	memory, cpu := proctree.Usage(begun.PID)
	return machine.Usage{MemoryBytes: memory, CPUSeconds: cpu.Seconds()}, nil
}

// Resume thaws the process tree. If the Handle knows the frozen processes, it signals them directly,
// because waking the supervisor would take as long again as waking the app. At worst, a process id
// was reused meanwhile, and another process of the same user gets a stray SIGCONT.
func (h *Handle) Resume(ctx context.Context) error {
	if h.frozen == nil {
		return h.call(ctx, command{Verb: verbThaw})
	}
	if !h.hasExited() {
		proctree.Thaw(h.frozen)
	}
	h.frozen = nil
	return nil
}

// Signal thaws the workload if it is frozen, and signals the app's main process.
func (h *Handle) Signal(ctx context.Context, signal machine.Signal) error {
	return h.call(ctx, command{Verb: verbSignal, Signal: signal})
}

// Kill kills all of the workload's processes.
func (h *Handle) Kill(ctx context.Context) error { return h.call(ctx, command{Verb: verbKill}) }

// Release disconnects from the supervisor.
func (h *Handle) Release() {
	if h.control != nil {
		h.control.close()
		h.reader.Wait()
	}
}

// call sends a command, and waits for its reply or for the supervisor's end.
func (h *Handle) call(ctx context.Context, c command) error {
	if h.control == nil {
		return nil
	}
	c.ID = h.lastID.Add(1)
	sendErr := h.control.sendCommand(c) // if the supervisor has gone, readReports closes h.exited
	for {
		select {
		case <-h.exited:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%s: the supervisor did not answer: %w", c.Verb.describe(), errors.Join(sendErr, ctx.Err()))
		case reply := <-h.replies:
			if reply.ID != c.ID {
				continue // a late reply to an earlier command
			}
			h.frozen = reply.Frozen
			if reply.Error != "" {
				return fmt.Errorf("%s: %s", c.Verb.describe(), reply.Error)
			}
			return nil
		}
	}
}
