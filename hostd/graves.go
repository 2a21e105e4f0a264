package hostd

import (
	"maps"
	"time"

	"rouse/internal/model/machine"
)

const maxGraves = 10_000

// grave is what is left of a machine that destroyed itself, for clients that have yet
// to ask how it ended.
type grave struct {
	status machine.Status
	events []machine.Event
}

func (g grave) old() bool { return time.Since(g.status.Since) > machine.TombstoneTTL }

// bury is called while the log still has the machine's history.
func (h *Host) bury(m *managed) {
	if !m.spec.Config.AutoDestroy {
		return
	}
	status, _ := m.snapshot()
	events, _ := eventStream.Newest(h.journal, status.ID, eventStream.Keep) // the status has the exit too
	last := machine.Event{Type: "destroy", Status: machine.Destroyed, Source: m.Intent.Source, Timestamp: status.Since.UnixMilli()}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.graves, func(_ string, g grave) bool { return g.old() })
	if len(h.graves) < maxGraves {
		h.graves[status.ID] = grave{status, append([]machine.Event{last}, events...)}
	}
}

func (h *Host) grave(id string) (grave, bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	g, found := h.graves[id]
	return g, found && !g.old()
}
