package hostd

import (
	"maps"
	"time"

	"rouse/internal/model/machine"
)

const maxTombstones = 10_000

// tombstone is what is left of a destroyed machine that had auto_destroy, for clients that
// have yet to ask how the machine ended. It is kept in memory only.
type tombstone struct {
	status machine.Status
	events []machine.Event // newest first
}

func (t tombstone) expired() bool { return time.Since(t.status.Since) > machine.TombstoneTTL }

// addTombstone must be called while the journal still has the machine's events.
func (h *Host) addTombstone(m *machineActor) {
	if !m.spec.Config.AutoDestroy {
		return
	}
	status := m.currentStatus()
	events, _ := eventStream.Newest(h.journal, status.ID, eventStream.Keep) // without them, the status still has the exit
	destroy := machine.Event{
		Type:      "destroy",
		Status:    machine.Destroyed,
		Source:    m.Intent.Source,
		Timestamp: status.Since.UnixMilli(),
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.tombstones, func(_ string, t tombstone) bool { return t.expired() })
	if len(h.tombstones) < maxTombstones {
		h.tombstones[status.ID] = tombstone{status, append([]machine.Event{destroy}, events...)}
	}
}

func (h *Host) findTombstone(id string) (tombstone, bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	t, found := h.tombstones[id]
	return t, found && !t.expired()
}
