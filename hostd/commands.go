package hostd

import (
	"context"
	"errors"

	"rouse/internal/model/machine"
)

// Signal sends a signal to a started machine's main process.
func (h *Host) Signal(ctx context.Context, id string, signal machine.Signal) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		if m.State != machine.Started {
			return machine.Errorf(machine.ErrPrecondition, "machine %s is %s: only a started machine can be signalled", id, m.State)
		}
		return m.withTimeout(driverTimeout, func(ctx context.Context) error { return m.instance.Signal(ctx, signal) })
	})
	return err
}

// Start runs a machine, unless it runs already. It does not wait for readiness.
func (h *Host) Start(ctx context.Context, id string) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		if m.State == machine.Started {
			return nil
		}
		return m.reserveAndRun(intent{Operation: opStart, Source: machine.SourceUser, Launch: true})
	})
	return err
}

// Wake is Start for a request that is waiting, so it is recorded afterwards. A
// sleeping machine's last entry stands for the intent: after a crash, the host
// asks the driver whether the machine woke, and finishes the start if it did.
func (h *Host) Wake(ctx context.Context, id string) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		if !m.State.Asleep() {
			return nil
		}
		if err := m.reserve(m.spec.Config.Guest); err != nil {
			return err
		}
		m.Intent = wakeIntent
		return m.runRemainingSteps()
	})
	return err
}

var wakeIntent = intent{Operation: opWake, Source: machine.SourceProxy, Launch: true}

// CancelSuspend has a machine that is being suspended run on, if that is quicker than
// finishing. It does not wait.
func (h *Host) CancelSuspend(id string) {
	if m, err := h.find(id); err == nil {
		if cancel := m.cancelSuspend.Load(); cancel != nil {
			(*cancel)()
		}
	}
}

// Suspend pauses a started machine, which keeps the contents of its memory.
func (h *Host) Suspend(ctx context.Context, id string) error {
	_, err := h.command(ctx, id, func(m *machineActor) error { return m.suspendFor(machine.SourceUser) })
	return err
}

// Stop ends a machine's run. What how leaves unset comes from its config.
func (h *Host) Stop(ctx context.Context, id string, how machine.Stop) error {
	_, err := h.command(ctx, id, func(m *machineActor) error { return m.stopFor(machine.SourceUser, how) })
	return err
}

// Sleep stops or suspends a machine for the gate, unless the machine has changed
// state since epoch, when the gate found it idle, or holds itself awake by now.
func (h *Host) Sleep(ctx context.Context, id string, epoch uint64, how machine.Autostop) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		if status, _ := m.watchStatus(); status.Epoch != epoch || !m.beginSleep() {
			return nil
		}
		if how == machine.AutostopSuspend {
			// One that cannot be suspended, as on a full disk, is stopped, unless it is in use again.
			if err := m.suspendFor(machine.SourceProxy); !errors.As(err, &abortError{}) || m.suspendWasCancelled() {
				return err
			}
		}
		return m.stopFor(machine.SourceProxy, machine.Stop{})
	})
	return err
}

// Restart ends a machine's run, if it has one, and starts a new one.
func (h *Host) Restart(ctx context.Context, id string, how machine.Stop) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		return m.reserveAndRun(intent{Operation: opRestart, Source: machine.SourceUser, Stop: how, Launch: true})
	})
	return err
}

// Destroy removes a machine with its files, logs and history. One that is
// started is destroyed only with force.
func (h *Host) Destroy(ctx context.Context, id string, force bool) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		if m.State == machine.Started && !force {
			return machine.Errorf(machine.ErrPrecondition, "machine %s is started: stop it first, or use force", id)
		}
		return m.runOperation(intent{Operation: opDestroy, Source: machine.SourceUser})
	})
	return err
}

// Expire destroys a sleeping machine that a request placed, unless it has
// changed state since epoch, when the gate found it disused.
func (h *Host) Expire(ctx context.Context, id string, epoch uint64) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		if status, _ := m.watchStatus(); status.Epoch != epoch || !m.spec.OnDemand || !m.State.Asleep() {
			return nil
		}
		return m.runOperation(intent{Operation: opDestroy, Source: machine.SourceProxy})
	})
	return err
}

func (m *machineActor) reserveAndRun(in intent) error {
	if err := m.reserve(m.spec.Config.Guest); err != nil {
		return err
	}
	return m.runOperation(in)
}

func (m *machineActor) suspendFor(source machine.Source) error {
	if m.State == machine.Suspended {
		return nil
	}
	if m.State != machine.Started {
		return machine.Errorf(machine.ErrPrecondition, "machine %s is %s: only a started machine can be suspended", m.spec.ID, m.State)
	}
	return m.runOperation(intent{Operation: opSuspend, Source: source})
}

func (m *machineActor) stopFor(source machine.Source, how machine.Stop) error {
	if !hasRun(m) && m.State != machine.Restarting {
		return nil
	}
	return m.runOperation(intent{Operation: opStop, Source: source, Stop: how})
}

// command calls act in the machine's turn, and returns the status it left.
func (h *Host) command(ctx context.Context, id string, act func(*machineActor) error) (machine.Status, error) {
	m, err := h.find(id)
	if err != nil {
		return machine.Status{}, err
	}
	return m.command(ctx, func() error {
		if nonce, marked := machine.NonceIn(ctx); marked { // the lease may have been taken while it waited
			if err := h.CheckLease(id, nonce); err != nil {
				return err
			}
		}
		return act(m)
	})
}

func (m *machineActor) command(ctx context.Context, act func() error) (status machine.Status, err error) {
	err = m.withOpLock(ctx, func() error {
		defer func() { status, _ = m.watchStatus() }()
		return act()
	})
	return status, err
}
