package hostd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rouse/internal/model/machine"
)

// withOpLock calls act when the machine's earlier operations have finished and
// its record has caught up with what happened to it.
func (m *machineActor) withOpLock(ctx context.Context, act func() error) error {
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
	if err := m.catchUp(); err != nil {
		return err
	}
	if m.State == machine.Destroyed {
		return errNoMachine(m.spec.ID)
	}
	return act()
}

// catchUp adopts what an earlier daemon left running, finishes an unfinished
// operation, and records an exit that nobody asked for.
func (m *machineActor) catchUp() error {
	if m.needsAdoption {
		if err := m.withTimeout(driverTimeout, m.adopt); err != nil {
			m.stalledTries++
			return fmt.Errorf("adopt machine %s: %w", m.spec.ID, err)
		}
	}
	if m.busy() {
		// An operation that ends in failure is in the history, and is over.
		err := m.runRemainingSteps()
		if m.busy() {
			if m.exited() {
				m.failChecks("the app has exited, and its host is stuck: see the node's log")
			}
			return err
		}
	}
	if m.exited() {
		m.Intent = intent{Operation: opExit, Source: machine.SourceHost}
		if err := m.applyExit(m.instance.Exit()); err != nil {
			return m.stalled(err)
		}
		return m.runRemainingSteps()
	}
	return nil
}

// reconcile does what is due without anybody asking: catching up, and chores.
func (m *machineActor) reconcile() {
	err := m.withOpLock(m.host.ctx, func() error {
		at, do := m.nextScheduledTask()
		if do == nil || time.Now().Before(at) {
			return nil
		}
		return do()
	})
	// An abandoned operation was logged as it ended.
	if err != nil && m.host.ctx.Err() == nil && !errors.Is(err, machine.ErrNotFound) && !errors.As(err, &abortError{}) {
		m.host.opts.Logger.Error("a machine's upkeep failed, and will be retried", "error", err)
	}
}

// releaseOpLock arranges the next call of tend, if there will be work for it.
func (m *machineActor) releaseOpLock() {
	if !m.busy() { // an unfinished operation may yet launch
		m.claimed = machine.Resources{}
	}
	m.syncReservation()
	m.cancelSuspend.Store(nil)
	m.setFlag(&m.goingToSleep, false)
	if (m.State == machine.Stopped || m.State == machine.Created) && !m.busy() && !m.needsAdoption && !m.Restored {
		m.host.driverOf(m.spec).Expect(m.forDriver(m.spec), m.Run+1, m.Since)
	}
	m.stopTimer()
	at, do := m.nextScheduledTask()
	if m.stalledTries > 0 {
		m.timer = time.AfterFunc(backOff(m.stalledTries), m.reconcile)
	} else if do != nil {
		m.timer = time.AfterFunc(time.Until(at), m.reconcile)
	}
	<-m.opLock
}

func (m *machineActor) stopTimer() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}
