package hostd

import (
	"crypto/subtle"
	"fmt"
	"maps"
	"time"

	"rouse/internal/model/machine"
)

// maxHolds is for each machine.
const maxHolds = 64

// claims are a machine's lease, and the holds with which it keeps itself awake. They are
// changed outside its turn, since an operation may take longer than they last.
type claims struct {
	Lease machine.Lease   `json:"lease,omitzero"`
	Holds map[string]hold `json:"holds,omitempty"`
}

// hold ends with the run that took it.
type hold struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	Until   time.Time `json:"until"`
}

func (h hold) liveIn(s *machine.Status) bool {
	return h.Version == s.Version && (s.LastExit == nil || h.At.After(s.LastExit.ExitedAt)) && time.Now().Before(h.Until)
}

// showClaimsLocked follows a change to the claims, or to the run.
func (m *managed) showClaimsLocked() {
	s := &m.status
	s.LeasedUntil = m.claims.Lease.Until
	s.AwakeUntil = time.Time{}
	for _, h := range m.claims.Holds {
		if h.liveIn(s) && h.Until.After(s.AwakeUntil) {
			s.AwakeUntil = h.Until
		}
	}
}

// changeClaims stores what change makes of the claims, and only then shows it.
func (h *Host) changeClaims(id string, change func(c *claims, m *managed, status *machine.Status) error) (claims, error) {
	m, err := h.find(id)
	if err != nil {
		return claims{}, err
	} else if !h.tasks.Enter() {
		return claims{}, errClosing
	}
	defer h.tasks.Leave()
	m.claiming.Lock()
	defer m.claiming.Unlock()
	status, _ := m.snapshot()
	if !m.logged { // an entry without a spec would spoil the log
		return claims{}, errNoMachine(id)
	}
	next := claims{m.claims.Lease, maps.Clone(m.claims.Holds)}
	if err := change(&next, m, &status); err != nil {
		return claims{}, err
	}
	if err := h.write(claimStream.Append(id, next)); err != nil {
		return claims{}, fmt.Errorf("record the claims of machine %s: %w", id, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claims = next
	m.showClaimsLocked()
	m.notifyLocked()
	if status.Config.AutoDestroy {
		h.tasks.Go(m.tend) // its time has changed
	}
	return next, nil
}

func leaseFor(req machine.LeaseRequest) machine.Lease {
	return machine.Lease{Nonce: req.Nonce, Owner: req.Owner, Description: req.Description, Until: time.Now().UTC().Add(req.TTL.Std())}
}

// admit refuses any nonce but that of the lease, while it lasts.
func (c *claims) admit(id, nonce string) error {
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
	c, err := h.changeClaims(id, func(c *claims, _ *managed, _ *machine.Status) error {
		if req.Description == "" && req.Nonce == c.Lease.Nonce {
			req.Description = c.Lease.Description
		}
		err := c.admit(id, req.Nonce)
		c.Lease = leaseFor(req)
		return err
	})
	return c.Lease, err
}

// ReleaseLease ends a lease for whoever has its nonce.
func (h *Host) ReleaseLease(id, nonce string) error {
	_, err := h.changeClaims(id, func(c *claims, _ *managed, _ *machine.Status) error {
		if !time.Now().Before(c.Lease.Until) {
			return errNoLease
		}
		err := c.admit(id, nonce)
		c.Lease = machine.Lease{}
		return err
	})
	return err
}

// Lease returns a machine's lease, or ErrNotFound.
func (h *Host) Lease(id string) (machine.Lease, error) {
	if c := h.claimsOf(id); time.Now().Before(c.Lease.Until) {
		return c.Lease, nil
	}
	return machine.Lease{}, errNoLease
}

// CheckLease fails with ErrLeased if the machine has a lease with another nonce.
func (h *Host) CheckLease(id, nonce string) error {
	c := h.claimsOf(id)
	return c.admit(id, nonce)
}

func (h *Host) claimsOf(id string) claims {
	m, err := h.find(id)
	if err != nil {
		return claims{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.claims
}

// HoldAwake keeps a machine from being put to sleep for a while, in place of its earlier
// hold of that name. No time at all ends the hold. It fails with ErrPrecondition if it
// comes too late.
func (h *Host) HoldAwake(id, name string, ttl time.Duration) (until time.Time, err error) {
	now := time.Now().UTC()
	_, err = h.changeClaims(id, func(c *claims, m *managed, status *machine.Status) error {
		maps.DeleteFunc(c.Holds, func(other string, h hold) bool { return other == name || !h.liveIn(status) })
		switch {
		case ttl == 0:
			return nil
		case m.dozing || status.State != machine.Started && status.State != machine.Starting:
			return machine.Errorf(machine.ErrPrecondition, "the machine is already being stopped or suspended: ask again if it runs on")
		case len(c.Holds) >= maxHolds:
			return machine.Errorf(machine.ErrInvalid, "the machine has %d holds, which is the most: end one, or share a name", maxHolds)
		case c.Holds == nil:
			c.Holds = map[string]hold{}
		}
		c.Holds[name] = hold{status.Version, now, now.Add(ttl)}
		return nil
	})
	return now.Add(ttl), err
}

// doze settles the race between a sleep and a hold: it reports false if the machine has
// one, and otherwise refuses any until the turn ends.
func (m *managed) doze() bool {
	m.claiming.Lock()
	defer m.claiming.Unlock()
	status, _ := m.snapshot()
	m.dozing = m.State != machine.Started || !time.Now().Before(status.AwakeUntil)
	return m.dozing
}

// setFlag changes one of those that m.claiming guards.
func (m *managed) setFlag(flag *bool, to bool) {
	if *flag != to { // only the turn's holder writes them
		m.claiming.Lock()
		defer m.claiming.Unlock()
		*flag = to
	}
}
