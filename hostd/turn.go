package hostd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rouse/internal/model/machine"
)

// withTurn calls act when the machine's earlier operations have finished and
// its record has caught up with what happened to it.
func (m *managed) withTurn(ctx context.Context, act func() error) error {
	if !m.host.tasks.Enter() {
		return errClosing
	}
	defer m.host.tasks.Leave()
	select {
	case m.turn <- struct{}{}:
	case <-m.host.ctx.Done():
		return errClosing
	case <-ctx.Done():
		return fmt.Errorf("the machine is busy with another operation: %w", ctx.Err())
	}
	defer m.endTurn()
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
func (m *managed) catchUp() error {
	if m.inherited {
		if err := m.within(driverTimeout, m.adopt); err != nil {
			m.stalls++
			return fmt.Errorf("adopt machine %s: %w", m.spec.ID, err)
		}
	}
	if m.busy() {
		// An operation that ends in failure is in the history, and is over.
		err := m.proceed()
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
		return m.proceed()
	}
	return nil
}

// tend does what is due without anybody asking: catching up, and chores.
func (m *managed) tend() {
	err := m.withTurn(m.host.ctx, func() error {
		at, do := m.nextChore()
		if do == nil || time.Now().Before(at) {
			return nil
		}
		return do()
	})
	// An abandoned operation was logged as it ended.
	if err != nil && m.host.ctx.Err() == nil && !errors.Is(err, machine.ErrNotFound) && !errors.As(err, &abandoned{}) {
		m.host.opts.Logger.Error("a machine's upkeep failed, and will be retried", "error", err)
	}
}

// endTurn arranges the next call of tend, if there will be work for it.
func (m *managed) endTurn() {
	if !m.busy() { // an unfinished operation may yet launch
		m.claimed = machine.Resources{}
	}
	m.settle()
	m.cancelSuspend.Store(nil)
	m.setFlag(&m.dozing, false)
	if (m.State == machine.Stopped || m.State == machine.Created) && !m.busy() && !m.inherited && !m.Restored {
		m.host.driverOf(m.spec).Expect(m.onDisk(m.spec), m.Run+1, m.Since)
	}
	m.stopTimer()
	at, do := m.nextChore()
	if m.stalls > 0 {
		m.timer = time.AfterFunc(backOff(m.stalls), m.tend)
	} else if do != nil {
		m.timer = time.AfterFunc(time.Until(at), m.tend)
	}
	<-m.turn
}

func (m *managed) stopTimer() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}
