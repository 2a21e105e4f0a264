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

// within calls act with a context that also ends when the host closes.
func (m *managed) within(timeout time.Duration, act func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(m.host.ctx, timeout)
	defer cancel()
	return act(ctx)
}

func (m *managed) prepare(spec *machine.Spec) error {
	return m.within(prepareTimeout, func(ctx context.Context) error {
		return m.host.driverOf(spec).Prepare(ctx, m.onDisk(spec))
	})
}

// prepareFirst leaves no machine behind if it fails.
func (m *managed) prepareFirst() error {
	err := m.prepare(m.spec)
	if err == nil || m.host.ctx.Err() != nil {
		return err
	}
	if err := errors.Join(m.removeFiles(), m.become(machine.Destroyed)); err != nil {
		return err
	}
	return abandon(err)
}

// prepareNext leaves the machine as it was if it fails.
func (m *managed) prepareNext() error {
	err := m.prepare(m.Intent.Next)
	if err == nil || m.host.ctx.Err() != nil {
		return err
	}
	return abandon(errors.Join(err, m.prune()))
}

func (m *managed) launch() error {
	err := m.mend()
	return m.within(launchTimeout, func(ctx context.Context) error {
		var instance driver.Instance
		if err == nil {
			instance, err = m.host.driverOf(m.spec).Launch(ctx, m.onDisk(m.spec), m.Run+1)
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
			return abandon(machine.Errorf(machine.ErrLaunch, "machine %s could not start: %w", m.spec.ID, err))
		}
		m.Live = true
		m.RetryAt = time.Time{}
		m.attach(instance)
		return m.become(machine.Started) // requests need not wait for the commit that follows
	})
}

// resume ends a run that will not resume, so that launch boots a new one.
func (m *managed) resume() error {
	err := m.within(launchTimeout, m.instance.Resume)
	if err == nil && !m.exited() {
		return m.become(machine.Started)
	}
	if m.host.ctx.Err() != nil {
		return errClosing
	}
	if err != nil {
		m.log().Warn("a machine did not resume, and is booted afresh", "error", err)
	}
	return m.kill()
}

// allowCancel lets a request call the coming suspend off, until the turn ends.
func (m *managed) allowCancel() {
	ctx, cancel := context.WithCancel(context.Background())
	m.suspendCancelled = ctx.Done()
	m.cancelSuspend.Store(&cancel)
}

func (m *managed) suspendWasCancelled() bool {
	select {
	case <-m.suspendCancelled:
		return true
	default:
		return false
	}
}

func (m *managed) suspend() error {
	err := m.within(suspendTimeout, func(ctx context.Context) error { return m.instance.Suspend(ctx, m.suspendCancelled) })
	if err == nil {
		m.FreedMB = m.instance.FreedMB()
		return m.become(machine.Suspended)
	} else if errors.Is(err, driver.ErrCancelled) {
		return m.become(machine.Started)
	}
	if err := m.within(launchTimeout, m.instance.Resume); err != nil {
		return err
	}
	if err := m.become(machine.Started); err != nil {
		return err
	}
	return abandon(err)
}

func (m *managed) stopConfig() machine.Stop { return m.Intent.Stop.Or(m.spec.Config.Stop) }

// drain gives requests in flight as long to finish as the program gets to exit.
// The gate admits no new ones, since the machine is no longer started.
func (m *managed) drain() error {
	return m.within(m.stopConfig().Timeout.Std(), func(ctx context.Context) error {
		m.host.opts.Gate.Drain(ctx, m.spec.App, m.spec.ID)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			m.log().Warn("requests outlasted kill_timeout, and may be cut off", "operation", m.Intent.Operation)
		}
		return m.host.ctx.Err()
	})
}

func (m *managed) signal() error {
	return m.within(driverTimeout, func(ctx context.Context) error { return m.instance.Signal(ctx, m.stopConfig().Signal) })
}

// reap waits for the signalled run to end, and kills it at the timeout.
func (m *managed) reap() error {
	if m.within(m.stopConfig().Timeout.Std(), m.awaitExit) != nil && m.host.ctx.Err() != nil {
		return errClosing
	}
	return m.kill()
}

// kill ends the run if it has not ended, and records that it was meant to.
func (m *managed) kill() error {
	if !m.exited() {
		if err := errors.Join(m.within(driverTimeout, m.instance.Kill), m.within(driverTimeout, m.awaitExit)); err != nil {
			return fmt.Errorf("kill the machine's processes: %w", err)
		}
	}
	exit := m.instance.Exit()
	exit.RequestedStop = true
	if status, _ := m.snapshot(); status.Booted {
		m.Failures = 0
	}
	m.endRun(exit, machine.Stopped)
	return nil
}

func (m *managed) awaitExit(ctx context.Context) error {
	select {
	case <-m.instance.Exited():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// switchVersion also forgives the old version's failures.
func (m *managed) switchVersion() error {
	if err := m.host.driverOf(m.spec).Forget(m.onDisk(m.spec)); err != nil {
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
func (m *managed) prune() error {
	if err := m.onDisk(m.spec).Prune(); err != nil {
		m.log().Warn("an old version's files were not removed", "error", err)
	}
	return nil
}

func (m *managed) removeFiles() error {
	if err := m.host.driverOf(m.spec).Forget(m.onDisk(m.spec)); err != nil {
		return err
	}
	m.host.images.Keep(m.spec.Config.Image) // its time in the cache begins now
	return driver.RemoveTree(m.onDisk(m.spec).Dir)
}
