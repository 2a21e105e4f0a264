package hostd

import (
	"maps"
	"time"

	"rouse/internal/model/machine"
)

// maxKeepAwakes is for each machine.
const maxKeepAwakes = 64

// keepAwake is a machine's own request not to be put to sleep. It ends at Until, or with the
// run that made it.
type keepAwake struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	Until   time.Time `json:"until"`
}

func (k keepAwake) activeIn(s *machine.Status) bool {
	sameRun := k.Version == s.Version && (s.LastExit == nil || k.At.After(s.LastExit.ExitedAt))
	return sameRun && time.Now().Before(k.Until)
}

// HoldAwake records a keep-awake request: the machine is not put to sleep for ttl. The request
// replaces an earlier one of the same name, and a ttl of zero only ends the earlier one.
// HoldAwake fails with ErrPrecondition if the machine is already going to sleep.
func (h *Host) HoldAwake(id, name string, ttl time.Duration) (until time.Time, err error) {
	now := time.Now().UTC()
	until = now.Add(ttl)
	_, err = h.changeLeases(id, func(m *machineActor, l *leases) error {
		status := m.currentStatus()
		maps.DeleteFunc(l.KeepAwakes, func(other string, k keepAwake) bool { return other == name || !k.activeIn(&status) })
		if ttl == 0 {
			return nil
		}
		running := status.State == machine.Started || status.State == machine.Starting
		if m.goingToSleep || !running {
			return machine.Errorf(machine.ErrPrecondition, "the machine is already being stopped or suspended: ask again if it runs on")
		}
		if len(l.KeepAwakes) >= maxKeepAwakes {
			return machine.Errorf(machine.ErrInvalid,
				"the machine has %d keep-awake requests, which is the most: end one, or share a name", maxKeepAwakes)
		}
		if l.KeepAwakes == nil {
			l.KeepAwakes = map[string]keepAwake{}
		}
		l.KeepAwakes[name] = keepAwake{Version: status.Version, At: now, Until: until}
		return nil
	})
	return until, err
}

// beginSleep decides the race between a sleep and a keep-awake request. It reports false if the
// machine has such a request, or an open channel. Otherwise new requests are refused until the opLock is released.
func (m *machineActor) beginSleep() bool {
	m.leasesMu.Lock()
	defer m.leasesMu.Unlock()
	status := m.currentStatus()
	keptAwake := m.State == machine.Started && status.KeptAwake(time.Now())
	m.goingToSleep = !keptAwake
	return m.goingToSleep
}
