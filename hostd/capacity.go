package hostd

import (
	"context"

	"rouse/hostd/internal/capacity"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// reserve sets aside what a run of the given size needs, and stops idle machines if it has to.
// The reservation lasts until the operation ends. From then on the machine's state keeps it.
func (m *machineActor) reserve(size machine.Guest) error {
	h := m.host
	short := m.reservation.Reserve(h.ctx, size.Needs(), func(ctx context.Context, short machine.Resources) bool {
		return h.opts.Gate.MakeRoom(ctx, short, m.spec.ID)
	})
	if short != (machine.Resources{}) {
		return h.errNoRoom("lacks " + short.String())
	}
	return nil
}

// checkRoom refuses a size that would not fit even if every idle machine were stopped. It stops
// none. If the size fits in what is free, checkRoom takes that room until the next syncReservation.
func (m *machineActor) checkRoom(size machine.Guest) error {
	short := m.reservation.TryGrow(size.Needs())
	if short == (machine.Resources{}) || m.host.opts.Gate.Reclaimable().Covers(short) {
		return nil
	}
	return m.host.errNoRoom("lacks " + short.String())
}

// syncReservation brings the machine's reservation in line with its state.
func (m *machineActor) syncReservation() {
	m.reservation.Sync(capacity.Machine{
		Size:      m.spec.Config.Guest,
		State:     m.State,
		FreedMB:   m.FreedMB,
		Recovered: m.needsAdoption,
	})
}

func (h *Host) errNoRoom(reason string) error { return cluster.NoRoomError(h.opts.Node.Name, reason) }
