package volumes

// This file is what package mirrors needs of a volume's file and record.

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"rouse/hostd/internal/volumeserver"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// Mirrors is the keeper of the volumes that have another copy.
type Mirrors interface {
	// Has reports whether a volume is one of those.
	Has(id string) bool
	// Offline calls change while the volume's file may be written directly.
	Offline(id string, change func() error) error
}

// CreateMirror makes an empty copy of a primary on another host. It calls enrol once the file is there, and
// records what that sets. A restart of the node before then destroys the copy.
func (m *Manager) CreateMirror(primary machine.Volume, enrol func(*machine.Volume) error) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	added, err := m.add(primary.App, primary.Name, primary.SizeGB, true)
	if err != nil {
		return added, err
	}
	defer m.clearBusy(added.ID)
	v := added
	v.State = machine.Created
	v.Copying = false
	v.Series = primary.SeriesID()
	v.CreatedAt = primary.CreatedAt
	path := File(m.opts.Dir, v.ID)
	if err = durable.Mkdir(m.opts.Dir); err == nil {
		err = cmp.Or(volumeserver.Distrust(path, true), setSize(path, gigabytes(v.SizeGB)))
	}
	if err == nil {
		err = enrol(&v)
	}
	if err != nil {
		return v, errors.Join(err, m.finishDestroy(added))
	}
	return v, m.record(v)
}

// setSize reserves the space first, so that a file which has its size also has its room.
func setSize(path string, bytes int64) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := durable.Reserve(path, bytes); err != nil {
		return machine.Errorf(machine.ErrNoRoom, "%w", err)
	}
	return cmp.Or(file.Truncate(bytes), file.Sync(), durable.SyncDir(filepath.Dir(path)))
}

// Resize gives a mirror another size, and leaves its file system to the primary. Once there is room it calls
// endServer. Until then the mirror is as it was.
func (m *Manager) Resize(id string, bytes int64, endServer func() error) error {
	entry, _ := m.Get(id)
	sizeGB := int((bytes + gigabytes(1) - 1) / gigabytes(1))
	if err := machine.CheckVolume(entry.Name, sizeGB); err != nil {
		return err
	}
	if sizeGB > entry.SizeGB {
		if err := m.opts.MakeRoom(entry.App, gigabytes(sizeGB-entry.SizeGB)); err != nil {
			return err
		}
	}
	if err := endServer(); err != nil {
		return err
	}
	_, err := m.Edit(id, func(v *machine.Volume) error {
		v.SizeGB = sizeGB
		return nil
	})
	if err != nil {
		return err
	}
	return setSize(File(m.opts.Dir, id), bytes)
}

// Connect starts a volume's server, unless it runs.
func (m *Manager) Connect(id string) (*volumeserver.Conn, error) {
	entry, found := m.Get(id)
	if !found {
		return nil, errNotFound(id)
	}
	return m.connect(entry)
}

// AwaitUnused ends the reads of a volume, and returns once its server has ended.
func (m *Manager) AwaitUnused(id string) error {
	m.endHolds(id, "changed")
	return awaitUnused(File(m.opts.Dir, id))
}
