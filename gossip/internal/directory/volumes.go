package directory

import (
	"cmp"
	"slices"

	"rouse/gossip/internal/record"
	"rouse/internal/model/machine"
)

// Volumes returns an app's volumes, oldest first.
func (d *Directory) Volumes(app string) []machine.Volume {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.volumesLocked(app)
}

func (d *Directory) volumesLocked(app string) (volumes []machine.Volume) {
	for ref := range d.volumesByApp[app] {
		if !d.removedLocked(ref.Host) {
			volumes = append(volumes, *d.volumes[ref])
		}
	}
	slices.SortFunc(volumes, func(a, b machine.Volume) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return volumes
}

func (d *Directory) putVolumeLocked(ref Ref, value []byte) error {
	var before machine.Roles
	if old := d.volumes[ref]; old != nil {
		before = old.Mirroring.Roles
		delete(d.volumes, ref)
		removeRef(d.volumesByApp, old.App, ref)
	}
	volume, err := record.Decode(value, func(v *machine.Volume) error { return machine.CheckName("the app's name", v.App) })
	if volume == nil {
		return err
	}
	volume.ID = ref.Name
	volume.Host = ref.Host
	d.volumes[ref] = volume
	addRef(d.volumesByApp, volume.App, ref)
	if volume.Mirroring.Roles != before { // a machine may have been deposed
		for machineRef := range d.machinesByApp[volume.App] {
			d.machineChangedLocked(machineRef, volume.App)
		}
	}
	return nil
}
