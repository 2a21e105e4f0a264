package hostd

import (
	"context"
	"sync"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	// roomTimeout bounds the wait for idle machines to stop.
	roomTimeout = time.Minute
	// roomTries allows for others taking the room that was just made.
	roomTries = 3
)

// ledger is the account of the host's resources. Only a claim can be refused:
// machines that already run count even if the capacity has since been lowered.
type ledger struct {
	capacity machine.Resources
	// evicting has room for one token, so that two claims do not stop two
	// machines where one would do.
	evicting chan struct{}

	mu     sync.Mutex // guards the rest
	used   machine.Resources
	parked int
}

// share is one machine's entry in the ledger.
type share struct {
	held machine.Resources
	// parked is the memory that it would need, if it holds none.
	parked int
}

// grow raises a share to cover need, or returns what is short.
func (l *ledger) grow(s *share, need machine.Resources) (short machine.Resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	extra := need.Minus(s.held)
	short = extra.Minus(l.capacity.Minus(l.used))
	if short == (machine.Resources{}) {
		l.setLocked(s, share{held: s.held.Plus(extra)})
	}
	return short
}

func (l *ledger) set(s *share, to share) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setLocked(s, to)
}

func (l *ledger) setLocked(s *share, to share) {
	l.used = l.used.Minus(s.held).Plus(to.held)
	l.parked += to.parked - s.parked
	*s = to
}

func (l *ledger) totals() (used machine.Resources, parked int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used, l.parked
}

// reserve reserves what a run of the given size needs until the turn ends, by when
// the machine holds it through its state. It stops idle machines if it has to.
func (m *machineActor) reserve(size machine.Guest) error {
	h := m.host
	need := size.Needs()
	short := h.ledger.grow(&m.share, need)
	if short != (machine.Resources{}) {
		short = m.claimByEvicting(need)
	}
	if short != (machine.Resources{}) {
		return h.errNoRoom("lacks " + short.String())
	}
	m.claimed = need
	return nil
}

func (h *Host) errNoRoom(lacks string) error { return cluster.NoRoomError(h.opts.Node.Name, lacks) }

func (m *machineActor) claimByEvicting(need machine.Resources) (short machine.Resources) {
	h := m.host
	ctx, cancel := context.WithTimeout(h.ctx, roomTimeout)
	defer cancel()
	select {
	case h.ledger.evicting <- struct{}{}:
		defer func() { <-h.ledger.evicting }()
	case <-ctx.Done():
	}
	for try := 0; ; try++ {
		short = h.ledger.grow(&m.share, need)
		if short == (machine.Resources{}) || try == roomTries || ctx.Err() != nil || !h.opts.Gate.MakeRoom(ctx, short, m.spec.ID) {
			return short
		}
	}
}

// syncReservation brings the machine's share in line with its state and its claim.
func (m *machineActor) syncReservation() {
	size := m.spec.Config.Guest
	held := size.Reserves(m.State, m.FreedMB)
	if !m.needsAdoption { // only a claim takes more: a sleeper passes through busy states without one
		held = held.Minus(held.Minus(m.share.held))
	}
	to := share{held: held.Plus(m.claimed.Minus(held))}
	if to.held.MemoryMB == 0 && m.State != machine.Destroyed {
		to.parked = size.Memory()
	}
	m.host.ledger.set(&m.share, to)
}
