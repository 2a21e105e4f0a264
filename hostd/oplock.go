package hostd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

// command calls act with the opLock of the machine that has the given id. If ctx carries a lease's
// nonce, command checks the nonce once it has the lock: the lease may have changed during the wait.
func (h *Host) command(ctx context.Context, id string, act func(*machineActor) error) error {
	m, err := h.find(id)
	if err != nil {
		return err
	}
	return m.withOpLock(ctx, func() error {
		if nonce, found := machine.NonceIn(ctx); found {
			if err := h.CheckLease(id, nonce); err != nil {
				return err
			}
		}
		return act(m)
	})
}

// withOpLock calls act once the machine's earlier operations have finished, and its state has
// caught up with what happened to its run. ctx bounds only the wait for the lock.
func (m *machineActor) withOpLock(ctx context.Context, act func() error) error {
	return m.locked(ctx, func() error {
		if err := m.catchUp(); err != nil {
			return err
		}
		return act()
	})
}

// locked is withOpLock for an act that calls catchUp itself.
func (m *machineActor) locked(ctx context.Context, act func() error) error {
	if !m.host.tasks.Enter() {
		return errClosing
	}
	defer m.host.tasks.Leave()
	select {
	case m.opLock <- struct{}{}:
	case <-m.host.ctx.Done():
		return errClosing
	case <-ctx.Done():
		return fmt.Errorf("the machine is busy with another operation: %w", ctx.Err())
	}
	defer m.releaseOpLock()
	return act()
}

// catchUp adopts what an earlier daemon left running, finishes an unfinished
// operation, and records an exit that nobody asked for. It fails if the machine is then destroyed.
func (m *machineActor) catchUp() error {
	if m.needsAdoption {
		if err := m.withTimeout(driverTimeout, m.adopt); err != nil {
			m.stalledTries++
			return fmt.Errorf("adopt machine %s: %w", m.spec.ID, err)
		}
	}
	if m.hasIntent() {
		// The error matters only if the intent remains. An aborted operation is over, and its
		// error is in the machine's events.
		err := m.runRemainingSteps()
		if m.hasIntent() {
			if m.exited() {
				m.failChecks("the app has exited, and its host is stuck: see the node's log")
			}
			return err
		}
	}
	if m.exited() {
		return m.commitExit(m.instance.Exit())
	}
	if m.State == machine.Destroyed {
		return errNoMachine(m.spec.ID)
	}
	return nil
}

// reconcile does the work that nobody asks for: it catches up, and runs the scheduled task if that is due.
func (m *machineActor) reconcile() {
	err := m.withOpLock(m.host.ctx, m.runDueTask)
	alreadyLogged := isAborted(err)
	if err == nil || alreadyLogged || m.host.isClosing() || errors.Is(err, machine.ErrNotFound) {
		return
	}
	m.host.opts.Logger.Error("reconciling a machine failed, and will be retried", "error", err)
}

// releaseOpLock ends what lasts only for one operation, sets the timer for the next call of
// reconcile, and unlocks.
func (m *machineActor) releaseOpLock() {
	if !m.hasIntent() && !m.needsAdoption { // an unfinished operation may yet launch, and an earlier daemon may have
		m.reservation.SetFloor(machine.Resources{})
	}
	m.syncReservation()
	m.cancelSuspend.Store(nil)
	m.setLeaseFlag(&m.goingToSleep, false)

	stopped := m.State == machine.Stopped || m.State == machine.Created
	mirrored := m.host.mirrors.Has(m.spec.Config.Mount().Volume) // nothing may mount it ahead of confirmVolume
	if stopped && !m.hasIntent() && !m.needsAdoption && !m.Restored && !mirrored {
		m.driver().Expect(m.forDriver(m.spec), m.Run+1, m.Since)
	}
	m.restVolume()
	if !m.PrewarmDue.IsZero() {
		tasks.Signal(m.host.prewarmRequested)
	}
	m.resetTimer()
	<-m.opLock
}

func (m *machineActor) resetTimer() {
	m.stopTimer()
	if m.stalledTries > 0 {
		m.timer = time.AfterFunc(backOff(m.stalledTries), m.reconcile)
	} else if task, found := m.nextScheduledTask(); found {
		m.timer = time.AfterFunc(time.Until(task.at), m.reconcile)
	}
}

func (m *machineActor) stopTimer() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}
