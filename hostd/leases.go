package hostd

import (
	"crypto/subtle"
	"fmt"
	"maps"
	"time"

	"rouse/internal/model/machine"
)

// maxKeepAwakes is for each machine.
const maxKeepAwakes = 64

// leases are a machine's lease, and the holds with which it keeps itself awake. They are
// changed outside its turn, since an operation may take longer than they last.
type leases struct {
	Lease      machine.Lease        `json:"lease,omitzero"`
	KeepAwakes map[string]keepAwake `json:"holds,omitempty"`
}

// keepAwake ends with the run that took it.
type keepAwake struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	Until   time.Time `json:"until"`
}

func (h keepAwake) activeIn(s *machine.Status) bool {
	return h.Version == s.Version && (s.LastExit == nil || h.At.After(s.LastExit.ExitedAt)) && time.Now().Before(h.Until)
}

// copyLeasesToStatusLocked follows a change to the claims, or to the run.
func (m *machineActor) copyLeasesToStatusLocked() {
	s := &m.status
	s.LeasedUntil = m.leases.Lease.Until
	s.AwakeUntil = time.Time{}
	for _, h := range m.leases.KeepAwakes {
		if h.activeIn(s) && h.Until.After(s.AwakeUntil) {
			s.AwakeUntil = h.Until
		}
	}
}

// changeLeases stores what change makes of the claims, and only then shows it.
func (h *Host) changeLeases(id string, change func(c *leases, m *machineActor, status *machine.Status) error) (leases, error) {
	m, err := h.find(id)
	if err != nil {
		return leases{}, err
	} else if !h.tasks.Enter() {
		return leases{}, errClosing
	}
	defer h.tasks.Leave()
	m.leasesMu.Lock()
	defer m.leasesMu.Unlock()
	status, _ := m.watchStatus()
	if !m.journaled { // an entry without a spec would spoil the log
		return leases{}, errNoMachine(id)
	}
	next := leases{m.leases.Lease, maps.Clone(m.leases.KeepAwakes)}
	if err := change(&next, m, &status); err != nil {
		return leases{}, err
	}
	if err := h.commit(leaseStream.Append(id, next)); err != nil {
		return leases{}, fmt.Errorf("record the claims of machine %s: %w", id, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leases = next
	m.copyLeasesToStatusLocked()
	m.notifyLocked()
	if status.Config.AutoDestroy {
		h.tasks.Go(m.reconcile) // its time has changed
	}
	return next, nil
}

func leaseFor(req machine.LeaseRequest) machine.Lease {
	return machine.Lease{Nonce: req.Nonce, Owner: req.Owner, Description: req.Description, Until: time.Now().UTC().Add(req.TTL.Std())}
}

// checkNonce refuses any nonce but that of the lease, while it lasts.
func (c *leases) checkNonce(id, nonce string) error {
	if l := c.Lease; time.Now().Before(l.Until) && subtle.ConstantTimeCompare([]byte(nonce), []byte(l.Nonce)) == 0 {
		return machine.Errorf(machine.ErrLeased, "machine %s: lease currently held by %s, expires at %s", id, holderOf(l), l.Until.Format(time.RFC3339))
	}
	return nil
}

func holderOf(l machine.Lease) string {
	if l.Description == "" {
		return l.Owner
	}
	return fmt.Sprintf("%s (%s)", l.Owner, l.Description)
}

var errNoLease = machine.Errorf(machine.ErrNotFound, "lease not found")

// TakeLease takes or renews a machine's lease, or fails with ErrLeased.
func (h *Host) TakeLease(id string, req machine.LeaseRequest) (machine.Lease, error) {
	c, err := h.changeLeases(id, func(c *leases, _ *machineActor, _ *machine.Status) error {
		if req.Description == "" && req.Nonce == c.Lease.Nonce {
			req.Description = c.Lease.Description
		}
		err := c.checkNonce(id, req.Nonce)
		c.Lease = leaseFor(req)
		return err
	})
	return c.Lease, err
}

// ReleaseLease ends a lease for whoever has its nonce.
func (h *Host) ReleaseLease(id, nonce string) error {
	_, err := h.changeLeases(id, func(c *leases, _ *machineActor, _ *machine.Status) error {
		if !time.Now().Before(c.Lease.Until) {
			return errNoLease
		}
		err := c.checkNonce(id, nonce)
		c.Lease = machine.Lease{}
		return err
	})
	return err
}

// Lease returns a machine's lease, or ErrNotFound.
func (h *Host) Lease(id string) (machine.Lease, error) {
	if c := h.leasesOf(id); time.Now().Before(c.Lease.Until) {
		return c.Lease, nil
	}
	return machine.Lease{}, errNoLease
}

// CheckLease fails with ErrLeased if the machine has a lease with another nonce.
func (h *Host) CheckLease(id, nonce string) error {
	c := h.leasesOf(id)
	return c.checkNonce(id, nonce)
}

func (h *Host) leasesOf(id string) leases {
	m, err := h.find(id)
	if err != nil {
		return leases{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leases
}

// HoldAwake keeps a machine from being put to sleep for a while, in place of its earlier
// hold of that name. No time at all ends the hold. It fails with ErrPrecondition if it
// comes too late.
func (h *Host) HoldAwake(id, name string, ttl time.Duration) (until time.Time, err error) {
	now := time.Now().UTC()
	_, err = h.changeLeases(id, func(c *leases, m *machineActor, status *machine.Status) error {
		maps.DeleteFunc(c.KeepAwakes, func(other string, h keepAwake) bool { return other == name || !h.activeIn(status) })
		switch {
		case ttl == 0:
			return nil
		case m.goingToSleep || status.State != machine.Started && status.State != machine.Starting:
			return machine.Errorf(machine.ErrPrecondition, "the machine is already being stopped or suspended: ask again if it runs on")
		case len(c.KeepAwakes) >= maxKeepAwakes:
			return machine.Errorf(machine.ErrInvalid, "the machine has %d holds, which is the most: end one, or share a name", maxKeepAwakes)
		case c.KeepAwakes == nil:
			c.KeepAwakes = map[string]keepAwake{}
		}
		c.KeepAwakes[name] = keepAwake{status.Version, now, now.Add(ttl)}
		return nil
	})
	return now.Add(ttl), err
}

// beginSleep settles the race between a sleep and a hold: it reports false if the machine has
// one, and otherwise refuses any until the turn ends.
func (m *machineActor) beginSleep() bool {
	m.leasesMu.Lock()
	defer m.leasesMu.Unlock()
	status, _ := m.watchStatus()
	m.goingToSleep = m.State != machine.Started || !time.Now().Before(status.AwakeUntil)
	return m.goingToSleep
}

// setFlag changes one of those that m.claiming guards.
func (m *machineActor) setFlag(flag *bool, to bool) {
	if *flag != to { // only the turn's holder writes them
		m.leasesMu.Lock()
		defer m.leasesMu.Unlock()
		*flag = to
	}
}
