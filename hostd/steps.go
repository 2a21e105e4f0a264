package hostd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/internal/model/machine"
)

const (
	prepareTimeout = 15 * time.Minute
	// A VM boots, and writes its snapshot, within these. Its driver gives up sooner.
	launchTimeout  = 5 * time.Minute
	suspendTimeout = 30 * time.Minute
	// driverTimeout bounds every other call to the driver.
	driverTimeout = 45 * time.Second
)

// withTimeout calls act with a context that also ends when the host closes.
func (m *machineActor) withTimeout(timeout time.Duration, act func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(m.host.ctx, timeout)
	defer cancel()
	return act(ctx)
}

func (m *machineActor) prepare(spec *machine.Spec) error {
	return m.withTimeout(prepareTimeout, func(ctx context.Context) error {
		return m.host.driverOf(spec).Prepare(ctx, m.forDriver(spec))
	})
}

// prepareFirstVersion leaves no machine behind if it fails.
func (m *machineActor) prepareFirstVersion() error {
	err := m.prepare(m.spec)
	if err == nil || m.host.ctx.Err() != nil {
		return err
	}
	if err := errors.Join(m.removeFiles(), m.setState(machine.Destroyed)); err != nil {
		return err
	}
	return abort(err)
}

// prepareNextVersion leaves the machine as it was if it fails.
func (m *machineActor) prepareNextVersion() error {
	err := m.prepare(m.Intent.Next)
	if err == nil || m.host.ctx.Err() != nil {
		return err
	}
	return abort(errors.Join(err, m.prune()))
}

func (m *machineActor) launch() error {
	err := m.restoreFiles()
	return m.withTimeout(launchTimeout, func(ctx context.Context) error {
		var instance driver.Instance
		if err == nil {
			instance, err = m.host.driverOf(m.spec).Launch(ctx, m.forDriver(m.spec), m.Run+1)
		}
		if err != nil && m.host.ctx.Err() != nil {
			return err
		}
		m.Run = m.Run + 1
		m.RunSince = time.Now().UTC()
		if err != nil {
			if err := m.applyExit(machine.Exit{Code: -1, Error: err.Error(), ExitedAt: m.RunSince}); err != nil {
				return err
			}
			return abort(machine.Errorf(machine.ErrLaunch, "machine %s could not start: %w", m.spec.ID, err))
		}
		m.Live = true
		m.RetryAt = time.Time{}
		m.attach(instance)
		return m.setState(machine.Started) // requests need not wait for the commit that follows
	})
}

// resume ends a run that will not resume, so that launch boots a new one.
func (m *machineActor) resume() error {
	err := m.withTimeout(launchTimeout, m.instance.Resume)
	if err == nil && !m.exited() {
		return m.setState(machine.Started)
	}
	if m.host.ctx.Err() != nil {
		return errClosing
	}
	if err != nil {
		m.log().Warn("a machine did not resume, and is booted afresh", "error", err)
	}
	return m.kill()
}

// allowSuspendCancel lets a request call the coming suspend off, until the turn ends.
func (m *machineActor) allowSuspendCancel() {
	ctx, cancel := context.WithCancel(context.Background())
	m.suspendCancelled = ctx.Done()
	m.cancelSuspend.Store(&cancel)
}

func (m *machineActor) suspendWasCancelled() bool {
	select {
	case <-m.suspendCancelled:
		return true
	default:
		return false
	}
}

func (m *machineActor) suspend() error {
	err := m.withTimeout(suspendTimeout, func(ctx context.Context) error { return m.instance.Suspend(ctx, m.suspendCancelled) })
	if err == nil {
		m.FreedMB = m.instance.FreedMB()
		return m.setState(machine.Suspended)
	} else if errors.Is(err, driver.ErrCancelled) {
		return m.setState(machine.Started)
	}
	if err := m.withTimeout(launchTimeout, m.instance.Resume); err != nil {
		return err
	}
	if err := m.setState(machine.Started); err != nil {
		return err
	}
	return abort(err)
}

func (m *machineActor) stopConfig() machine.Stop { return m.Intent.Stop.Or(m.spec.Config.Stop) }

// drain gives requests in flight as long to finish as the program gets to exit.
// The gate admits no new ones, since the machine is no longer started.
func (m *machineActor) drain() error {
	return m.withTimeout(m.stopConfig().Timeout.Std(), func(ctx context.Context) error {
		m.host.opts.Gate.Drain(ctx, m.spec.App, m.spec.ID)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			m.log().Warn("requests outlasted kill_timeout, and may be cut off", "operation", m.Intent.Operation)
		}
		return m.host.ctx.Err()
	})
}

func (m *machineActor) signal() error {
	return m.withTimeout(driverTimeout, func(ctx context.Context) error { return m.instance.Signal(ctx, m.stopConfig().Signal) })
}

// reap waits for the signalled run to end, and kills it at the timeout.
func (m *machineActor) reap() error {
	if m.withTimeout(m.stopConfig().Timeout.Std(), m.awaitExit) != nil && m.host.ctx.Err() != nil {
		return errClosing
	}
	return m.kill()
}

// kill ends the run if it has not ended, and records that it was meant to.
func (m *machineActor) kill() error {
	if !m.exited() {
		if err := errors.Join(m.withTimeout(driverTimeout, m.instance.Kill), m.withTimeout(driverTimeout, m.awaitExit)); err != nil {
			return fmt.Errorf("kill the machine's processes: %w", err)
		}
	}
	exit := m.instance.Exit()
	exit.RequestedStop = true
	if status, _ := m.watchStatus(); status.Booted {
		m.Failures = 0
	}
	m.endRun(exit, machine.Stopped)
	return nil
}

func (m *machineActor) awaitExit(ctx context.Context) error {
	select {
	case <-m.instance.Exited():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// switchVersion also forgives the old version's failures.
func (m *machineActor) switchVersion() error {
	if err := m.host.driverOf(m.spec).Forget(m.forDriver(m.spec)); err != nil {
		return err
	}
	m.spec = m.Intent.Next
	m.Failures = 0
	m.RetryAt = time.Time{}
	m.LastExit = nil
	m.Restored = false
	m.publish()
	return nil
}

// prune never holds an operation up: the next update or the destroy tries again.
func (m *machineActor) prune() error {
	if err := m.forDriver(m.spec).Prune(); err != nil {
		m.log().Warn("an old version's files were not removed", "error", err)
	}
	return nil
}

func (m *machineActor) removeFiles() error {
	if err := m.host.driverOf(m.spec).Forget(m.forDriver(m.spec)); err != nil {
		return err
	}
	m.host.images.MarkUsed(m.spec.Config.Image) // its time in the cache begins now
	return driver.RemoveTree(m.forDriver(m.spec).Dir)
}
