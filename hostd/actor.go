package hostd

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/health"
	"rouse/internal/model/machine"
)

// machineActor is a machine as its host holds it.
type machineActor struct {
	host *Host

	// address is guarded by Host.mu, and is set once.
	address netip.Addr
	// cancelSuspend is set during a suspend.
	cancelSuspend atomic.Pointer[context.CancelFunc]

	// opLock has room for one token. Its holder alone uses the fields below.
	opLock chan struct{}
	progress
	spec             *machine.Spec
	journaledSpec    *machine.Spec
	pendingEvents    []machine.Event
	instance         driver.Instance // nil without a run, and until the run is adopted
	needsAdoption    bool            // from an earlier daemon, and not yet adopted
	stopChecks       context.CancelFunc
	timer            *time.Timer // calls tend when there will be work
	stalledTries     int         // tries in a row that did not finish the intent
	suspendCancelled <-chan struct{}
	share            share
	claimed          machine.Resources // for this turn, whatever the state
	taskRetryAt      time.Time         // follows a chore that failed

	// leasesMu orders the changes to claims, and guards these two against them. It is
	// taken before mu.
	leasesMu     sync.Mutex
	journaled    bool // the log has the machine
	goingToSleep bool // the gate is putting it to sleep

	mu      sync.Mutex // guards the rest, and orders the calls to Gate.Observe
	status  machine.Status
	leases  leases        // replaced whole, under both locks
	changed chan struct{} // closed and replaced when status changes
	// timing is the figure that the next readiness sets, measured from startedAt.
	timing    *machine.Duration
	startedAt time.Time
}

func (h *Host) newActor(spec *machine.Spec, p progress) *machineActor {
	m := &machineActor{host: h, opLock: make(chan struct{}, 1), progress: p, spec: spec, changed: make(chan struct{})}
	m.status.Host = h.opts.Node.Name
	m.copyToStatusLocked()
	return m
}

// forDriver returns a version of the machine as the driver sees it.
func (m *machineActor) forDriver(spec *machine.Spec) driver.Machine {
	h := m.host
	return driver.Machine{Spec: spec, Dir: filepath.Join(h.machinesDir(), spec.ID), Volume: h.volumeFile(spec.Config.Mount().Volume), Unseal: h.opts.Unseal}
}

func (h *Host) machinesDir() string { return filepath.Join(h.opts.Dir, "machines") }

// setState is the only way in which a machine's state changes.
func (m *machineActor) setState(next machine.State) error {
	if !m.State.CanBecome(next) {
		return fmt.Errorf("machine %s cannot go from %s to %s", m.spec.ID, m.State, next)
	}
	if next != m.State {
		if m.State.Asleep() {
			m.Slept += machine.Duration(max(time.Since(m.Since), 0))
		}
		m.State = next
		m.Since = time.Now().UTC()
	}
	if next != machine.Suspended {
		m.FreedMB = 0
	}
	m.publish()
	return nil
}

// publish shows the turn holder's changes to everyone else. Checks run while
// the machine is started, and never against a sleeping one.
func (m *machineActor) publish() {
	checking := m.State == machine.Started && m.instance != nil
	if !checking && m.stopChecks != nil {
		m.stopChecks()
		m.stopChecks = nil
	}
	m.syncReservation()
	m.mu.Lock()
	m.copyToStatusLocked()
	results := m.status.Checks
	m.notifyLocked()
	m.mu.Unlock()
	if checking && m.stopChecks == nil {
		m.startChecks(results)
	}
}

func (m *machineActor) copyToStatusLocked() {
	s := &m.status
	if s.State != m.State {
		s.Epoch++
		m.startTimingLocked()
	}
	if s.Spec == nil || s.Version != m.spec.Version {
		s.Booted = false
		s.Checks = nil
	}
	s.Spec = m.spec
	s.State = m.State
	s.Since = m.Since
	s.FreedMB = m.FreedMB
	s.Failures = m.Failures
	s.RetryAt = m.RetryAt
	s.LastExit = m.LastExit
	s.Slept = m.Slept
	m.copyLeasesToStatusLocked()
	s.Addr = ""
	if m.instance != nil {
		s.Addr = m.instance.Addr()
	}
}

// startTimingLocked is called while the status still has the previous state.
func (m *machineActor) startTimingLocked() {
	s := &m.status
	if s.State == machine.Creating {
		s.Timings.Create = machine.Duration(time.Since(s.Since))
	}
	switch {
	case m.State == machine.Starting && s.State == machine.Suspended:
		m.timing = &s.Timings.Resume
		m.startedAt = time.Now()
	case m.State == machine.Starting:
		m.timing = &s.Timings.Boot
		m.startedAt = time.Now()
	case m.State != machine.Started:
		m.timing = nil
	}
}

func (m *machineActor) notifyLocked() {
	if m.timing != nil && m.status.Ready() {
		*m.timing, m.timing = machine.Duration(time.Since(m.startedAt)), nil
	}
	close(m.changed)
	m.changed = make(chan struct{})
	m.host.opts.Gate.Observe(m.status)
}

// watchStatus returns the status, and a channel that closes when it is out of date.
func (m *machineActor) watchStatus() (machine.Status, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status, m.changed
}

// attach makes instance the machine's run, which has yet to prove itself ready.
func (m *machineActor) attach(instance driver.Instance) {
	m.instance = instance
	checks := health.Checks(&m.spec.Config)
	m.mu.Lock()
	m.copyToStatusLocked()
	m.status.Booted, m.status.Checks = len(m.spec.Config.Services) == 0, health.Pending(checks)
	m.mu.Unlock()
	m.host.tasks.Go(func() {
		select {
		case <-instance.Exited():
			m.reconcile()
			instance.Release()
		case <-m.host.ctx.Done():
		}
	})
}
