package hostd

import (
	"context"
	"path/filepath"

	"rouse/hostd/internal/volumes"
	"rouse/internal/model/machine"
)

// CreateVolume makes an empty volume, or refuses with ErrNoRoom.
func (h *Host) CreateVolume(app, name string, sizeGB int) (machine.Volume, error) {
	return h.volumes.Create(app, name, sizeGB)
}

// DestroyVolume deletes a volume that no machine has, with all its data.
func (h *Host) DestroyVolume(app, id string) (machine.Volume, error) {
	return h.volumes.Destroy(app, id)
}

// ExtendVolume makes a volume larger. The volume must be unmounted for that, so its machine is
// stopped meanwhile, and started again if it was running.
func (h *Host) ExtendVolume(ctx context.Context, app, id string, sizeGB int) (machine.Volume, error) {
	return h.volumes.Extend(app, id, sizeGB, func(machineID string) error {
		withoutLease := machine.WithNonce(ctx, "") // so a leased machine refuses
		return h.command(withoutLease, machineID, func(m *machineActor) error {
			in := intent{Operation: opExtend, Source: machine.SourceUser, VolumeGB: sizeGB}
			if m.State.Asleep() {
				return m.runOperation(in)
			}
			return m.reserveAndLaunch(in)
		})
	})
}

func (h *Host) newVolumeManager() *volumes.Manager {
	return volumes.NewManager(volumes.Options{
		Dir:        volumesDir(h.opts.Dir),
		Host:       h.opts.Node.Name,
		Region:     h.opts.Node.Region,
		Tasks:      h.tasks,
		ErrClosing: errClosing,
		Commit:     h.commit,
		MakeRoom:   func(app string, bytes int64) error { return h.images.MakeRoomForVolume(app, bytes) }, // the images are opened later
		Observe:    func(v machine.Volume) { h.opts.Gate.ObserveVolume(v) },
		Fault:      h.fault,
		Logger:     h.opts.Logger,
	})
}

// volumeBytes returns the size of an app's volumes on this host.
func (h *Host) volumeBytes(app string) (bytes int64) {
	for _, v := range h.volumes.List() {
		if v.App == app {
			bytes += int64(v.SizeGB) << 30
		}
	}
	return bytes
}

func volumesDir(hostDir string) string { return filepath.Join(hostDir, "volumes") }
