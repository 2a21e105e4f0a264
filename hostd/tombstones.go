package hostd

import (
	"maps"
	"time"

	"rouse/internal/model/machine"
)

const maxTombstones = 10_000

// tombstone is what is left of a machine that destroyed itself, for clients that have yet
// to ask how it ended.
type tombstone struct {
	status machine.Status
	events []machine.Event
}

func (g tombstone) expired() bool { return time.Since(g.status.Since) > machine.TombstoneTTL }

// addTombstone is called while the log still has the machine's history.
func (h *Host) addTombstone(m *machineActor) {
	if !m.spec.Config.AutoDestroy {
		return
	}
	status, _ := m.watchStatus()
	events, _ := eventStream.Newest(h.journal, status.ID, eventStream.Keep) // the status has the exit too
	last := machine.Event{Type: "destroy", Status: machine.Destroyed, Source: m.Intent.Source, Timestamp: status.Since.UnixMilli()}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.tombstones, func(_ string, g tombstone) bool { return g.expired() })
	if len(h.tombstones) < maxTombstones {
		h.tombstones[status.ID] = tombstone{status, append([]machine.Event{last}, events...)}
	}
}

func (h *Host) findTombstone(id string) (tombstone, bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	g, found := h.tombstones[id]
	return g, found && !g.expired()
}
