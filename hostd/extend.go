package hostd

import (
	"context"
	"fmt"

	"rouse/internal/model/machine"
)

// ExtendVolume makes a volume larger. That needs it unmounted, so a machine that has it is
// stopped meanwhile, and started again if it ran.
func (h *Host) ExtendVolume(ctx context.Context, app, id string, sizeGB int) (machine.Volume, error) {
	if !h.tasks.Enter() {
		return machine.Volume{}, errClosing
	}
	defer h.tasks.Leave()
	held, err := h.occupyVolume(app, id)
	if err != nil {
		return machine.Volume{}, err
	}
	defer h.freeVolume(id)
	v := held.Volume
	if err := machine.CheckVolume(v.Name, sizeGB); err != nil || sizeGB == v.SizeGB {
		return v, err
	} else if sizeGB < v.SizeGB {
		return v, machine.Errorf(machine.ErrInvalid, "volume %s has %d GB, and cannot shrink", id, v.SizeGB)
	} else if err := h.images.MakeRoom(int64(sizeGB-v.SizeGB) << 30); err != nil {
		return v, err
	}
	v.SizeGB = sizeGB
	if held.machine == "" {
		return v, h.growVolume(v)
	}
	_, err = h.command(machine.WithNonce(ctx, ""), held.machine, func(m *machineActor) error {
		in := intent{Operation: opExtend, Source: machine.SourceUser, VolumeGB: sizeGB}
		in.Launch = !m.State.Asleep()
		if in.Launch {
			return m.reserveAndRun(in)
		}
		return m.runOperation(in)
	})
	if err == nil && h.volume(id).SizeGB != sizeGB {
		err = fmt.Errorf("volume %s was not extended: the node's log has the cause", id)
	}
	return v, err
}

func (h *Host) volume(id string) machine.Volume {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.volumes[id].Volume
}

// growVolume lets the machine start again even if the volume stays as it was.
func (m *machineActor) growVolume() error {
	v := m.host.volume(m.spec.Config.Mount().Volume)
	v.SizeGB = m.Intent.VolumeGB
	if err := m.host.driverOf(m.spec).Forget(m.forDriver(m.spec)); err != nil { // a container made ahead has it mounted
		return err
	}
	err := m.host.growVolume(v)
	if m.host.ctx.Err() != nil {
		return errClosing
	} else if err != nil {
		m.log().Error("a volume was not extended", "error", err)
	}
	return nil
}

func (h *Host) growVolume(v machine.Volume) error {
	if err := h.volumeStep("grow", v, func(v machine.Volume) error {
		// Not the host's context: a resize that is cut short can damage the file system.
		ctx, cancel := context.WithTimeout(context.Background(), prepareTimeout)
		defer cancel()
		return growVolumeFile(ctx, h.volumeFile(v.ID), int64(v.SizeGB)<<30)
	}); err != nil {
		return err
	}
	return h.recordVolume(v)
}
