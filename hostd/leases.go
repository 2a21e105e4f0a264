package hostd

import (
	"crypto/subtle"
	"fmt"
	"maps"
	"time"

	"rouse/internal/model/machine"
)

// leases is a machine's timed locks: the API's lease, which keeps other clients from changing the
// machine, and the machine's keep-awake requests, which keep the gate from putting it to sleep.
// They change without the opLock, since an operation may take longer than they last.
type leases struct {
	Lease      machine.Lease        `json:"lease,omitzero"`
	KeepAwakes map[string]keepAwake `json:"holds,omitempty"` // by name
}

var errNoLease = machine.Errorf(machine.ErrNotFound, "lease not found")

// TakeLease takes or renews a machine's lease, or fails with ErrLeased.
func (h *Host) TakeLease(id string, req machine.LeaseRequest) (machine.Lease, error) {
	changed, err := h.changeLeases(id, func(_ *machineActor, l *leases) error {
		if err := l.checkNonce(id, req.Nonce); err != nil {
			return err
		}
		if req.Description == "" && req.Nonce == l.Lease.Nonce {
			req.Description = l.Lease.Description
		}
		l.Lease = newLease(req)
		return nil
	})
	return changed.Lease, err
}

// ReleaseLease ends a lease for whoever has its nonce.
func (h *Host) ReleaseLease(id, nonce string) error {
	_, err := h.changeLeases(id, func(_ *machineActor, l *leases) error {
		if !l.isLeased() {
			return errNoLease
		}
		if err := l.checkNonce(id, nonce); err != nil {
			return err
		}
		l.Lease = machine.Lease{}
		return nil
	})
	return err
}

// Lease returns a machine's lease, or ErrNotFound.
func (h *Host) Lease(id string) (machine.Lease, error) {
	if l := h.leasesOf(id); l.isLeased() {
		return l.Lease, nil
	}
	return machine.Lease{}, errNoLease
}

// CheckLease fails with ErrLeased if the machine has a lease with another nonce.
func (h *Host) CheckLease(id, nonce string) error {
	l := h.leasesOf(id)
	return l.checkNonce(id, nonce)
}

func newLease(req machine.LeaseRequest) machine.Lease {
	return machine.Lease{
		Nonce:       req.Nonce,
		Owner:       req.Owner,
		Description: req.Description,
		Until:       time.Now().UTC().Add(req.TTL.Std()),
	}
}

func (l *leases) isLeased() bool { return time.Now().Before(l.Lease.Until) }

// checkNonce refuses any nonce but the lease's own, while the lease lasts.
func (l *leases) checkNonce(id, nonce string) error {
	lease := l.Lease
	if !l.isLeased() || subtle.ConstantTimeCompare([]byte(nonce), []byte(lease.Nonce)) == 1 {
		return nil
	}
	owner := lease.Owner
	if lease.Description != "" {
		owner = fmt.Sprintf("%s (%s)", lease.Owner, lease.Description)
	}
	return machine.Errorf(machine.ErrLeased,
		"machine %s: lease currently held by %s, expires at %s", id, owner, lease.Until.Format(time.RFC3339))
}

// leasesOf returns no leases for a machine that does not exist.
func (h *Host) leasesOf(id string) leases {
	m, err := h.find(id)
	if err != nil {
		return leases{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leases
}

// changeLeases calls change on a copy of a machine's leases, with leasesMu locked. It commits the
// result, and only then publishes it.
func (h *Host) changeLeases(id string, change func(*machineActor, *leases) error) (leases, error) {
	m, err := h.find(id)
	if err != nil {
		return leases{}, err
	}
	if !h.tasks.Enter() {
		return leases{}, errClosing
	}
	defer h.tasks.Leave()
	m.leasesMu.Lock()
	defer m.leasesMu.Unlock()
	if !m.journaled { // a journal with leases for a machine that has no spec could not be loaded
		return leases{}, errNoMachine(id)
	}
	next := leases{m.leases.Lease, maps.Clone(m.leases.KeepAwakes)}
	if err := change(m, &next); err != nil {
		return leases{}, err
	}
	if err := h.commit(leaseStream.Append(id, next)); err != nil {
		return leases{}, fmt.Errorf("record the leases of machine %s: %w", id, err)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.leases = next
	m.copyLeasesToStatusLocked()
	m.notifyLocked()
	if m.status.Config.AutoDestroy {
		h.tasks.Go(m.reconcile) // the time of the auto-destroy depends on the lease
	}
	return next, nil
}

// setInitialLease leases a new machine. The machine's first commit stores the lease.
func (m *machineActor) setInitialLease(req machine.LeaseRequest) {
	m.leasesMu.Lock()
	defer m.leasesMu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leases.Lease = newLease(req)
}

// copyLeasesToStatusLocked must follow each change to the leases or to the run.
func (m *machineActor) copyLeasesToStatusLocked() {
	s := &m.status
	s.LeasedUntil = m.leases.Lease.Until
	s.AwakeUntil = time.Time{}
	if s.Spec != nil && s.Config.IsCover() { // it gets no request until it is needed, and must be awake then
		s.AwakeUntil = s.LeasedUntil
	}
	for _, k := range m.leases.KeepAwakes {
		if k.activeIn(s) && k.Until.After(s.AwakeUntil) {
			s.AwakeUntil = k.Until
		}
	}
}

// setLeaseFlag writes m.journaled or m.goingToSleep. The caller has the opLock, and so may read
// the flag without leasesMu, which another goroutine may have for the length of a commit.
func (m *machineActor) setLeaseFlag(flag *bool, value bool) {
	if *flag == value {
		return
	}
	m.leasesMu.Lock()
	defer m.leasesMu.Unlock()
	*flag = value
}
