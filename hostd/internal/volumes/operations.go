package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"rouse/hostd/internal/volumeserver"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// fileTimeout bounds the formatting or growing of a file.
const fileTimeout = 15 * time.Minute

// Create makes an empty volume, or refuses with machine.ErrNoRoom.
func (m *Manager) Create(app, name string, sizeGB int) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	v, err := m.add(app, name, sizeGB, false)
	if err != nil {
		return v, err
	}
	defer m.clearBusy(v.ID)
	err = m.finishCreate(v)
	v.State = machine.Created
	return v, err
}

// add records a new volume, which is busy, and has no file yet.
func (m *Manager) add(app, name string, sizeGB int, copying bool) (machine.Volume, error) {
	if err := machine.CheckVolume(name, sizeGB); err != nil {
		return machine.Volume{}, err
	}
	v := machine.Volume{
		ID:        machine.VolumePrefix + machine.NewID(),
		Name:      name,
		App:       app,
		Region:    m.opts.Region,
		Host:      m.opts.Host,
		SizeGB:    sizeGB,
		State:     machine.Creating,
		CreatedAt: time.Now().UTC(),
		Copying:   copying,
	}
	if err := m.opts.MakeRoom(v.App, gigabytes(sizeGB)); err != nil {
		return v, err
	}
	return v, m.record(v)
}

// finishCreate formats a busy volume. If the format fails, nothing is left of the volume.
func (m *Manager) finishCreate(v machine.Volume) error {
	formatErr := m.runStep("format", v, m.format)
	if formatErr == nil {
		v.State = machine.Created
		return m.record(v)
	}
	if m.opts.Tasks.Context().Err() != nil {
		return m.opts.ErrClosing
	}
	destroyErr := m.finishDestroy(v)
	return errors.Join(formatErr, destroyErr)
}

// Destroy deletes a volume that no machine has, with all its data.
func (m *Manager) Destroy(app, id string) (machine.Volume, error) {
	return m.DestroyAfter(app, id, func() {})
}

// DestroyAfter is Destroy, and calls release once nothing can keep the volume from being erased.
func (m *Manager) DestroyAfter(app, id string, release func()) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	entry, err := m.markBusy(app, id)
	if err != nil {
		return machine.Volume{}, err
	}
	defer m.clearBusy(id)
	v := entry.Volume
	if entry.MachineID != "" {
		return v, machine.Errorf(machine.ErrPrecondition, "volume %s is in use: destroy machine %s first", id, entry.MachineID)
	}
	m.endHolds(id, "destroyed")
	v.State = machine.Destroying
	if err := m.record(v); err != nil {
		return v, err
	}
	release()
	err = m.finishDestroy(v)
	v.State = machine.Destroyed
	return v, err
}

// finishDestroy erases a busy volume, and drops it from the journal.
func (m *Manager) finishDestroy(v machine.Volume) error {
	if err := m.runStep("erase", v, m.erase); err != nil {
		return err
	}
	v.State = machine.Destroyed
	return m.record(v)
}

// Extend makes a volume larger. A file cannot grow while it is mounted, so for an attached volume
// Extend calls growAttached, which must stop the machine and then call Grow.
func (m *Manager) Extend(app, id string, sizeGB int, growAttached func(machineID string) error) (machine.Volume, error) {
	if !m.opts.Tasks.Enter() {
		return machine.Volume{}, m.opts.ErrClosing
	}
	defer m.opts.Tasks.Leave()
	entry, err := m.markBusy(app, id)
	if err != nil {
		return machine.Volume{}, err
	}
	defer m.clearBusy(id)
	v := entry.Volume
	if err := machine.CheckVolume(v.Name, sizeGB); err != nil || sizeGB == v.SizeGB {
		return v, err
	}
	if err := checkUsable(v); err != nil {
		return v, err
	}
	if sizeGB < v.SizeGB {
		return v, machine.Errorf(machine.ErrInvalid, "volume %s has %d GB, and cannot shrink", id, v.SizeGB)
	}
	if err := m.opts.MakeRoom(v.App, gigabytes(sizeGB-v.SizeGB)); err != nil {
		return v, err
	}
	v.SizeGB = sizeGB
	if entry.MachineID == "" {
		return v, m.Grow(id, sizeGB)
	}
	if err := growAttached(entry.MachineID); err != nil {
		return v, err
	}
	if after, _ := m.Get(id); after.SizeGB != sizeGB {
		return v, fmt.Errorf("volume %s was not extended: the node's log has the cause", id)
	}
	return v, nil
}

// Grow enlarges the file of a volume that exists and is not mounted, and records the new size.
// It is safe to repeat.
func (m *Manager) Grow(id string, sizeGB int) error {
	entry, _ := m.Get(id)
	v := entry.Volume
	v.SizeGB = sizeGB
	m.endHolds(id, "extended") // its server has the file's lock
	if err := m.opts.Mirrors.Offline(id, func() error { return m.runStep("grow", v, m.grow) }); err != nil {
		return err
	}
	_, err := m.edit(id, func(v *machine.Volume) error {
		v.SizeGB = sizeGB
		return nil
	})
	return err
}

// checkUsable refuses a volume that is not complete, or whose copy may have taken its place.
func checkUsable(v machine.Volume) error {
	if v.State != machine.Created {
		return machine.Errorf(machine.ErrPrecondition, "volume %s is %s", v.ID, v.State)
	}
	if v.IsSecondary() {
		return machine.ErrSecondary(v.ID, v.Mirroring.Roles)
	}
	if problem := v.MoveProblem(); problem != "" {
		return machine.Errorf(machine.ErrPrecondition, "%s", problem)
	}
	return nil
}

func (m *Manager) runStep(name string, v machine.Volume, do func(machine.Volume) error) error {
	err := m.opts.Fault("before volume/" + name)
	if err == nil {
		err = do(v)
	}
	if err != nil {
		return fmt.Errorf("%s volume %s: %w", name, v.ID, err)
	}
	return m.opts.Fault("after volume/" + name)
}

func (m *Manager) format(v machine.Volume) error {
	ctx, cancel := context.WithTimeout(m.opts.Tasks.Context(), fileTimeout)
	defer cancel()
	if err := durable.Mkdir(m.opts.Dir); err != nil {
		return err
	}
	return m.formatFile(ctx, File(m.opts.Dir, v.ID), gigabytes(v.SizeGB))
}

// grow goes on while the host closes, since a resize that is cut short can damage the file system.
func (m *Manager) grow(v machine.Volume) error {
	ctx, cancel := context.WithTimeout(context.Background(), fileTimeout)
	defer cancel()
	return m.growFile(ctx, File(m.opts.Dir, v.ID), gigabytes(v.SizeGB))
}

// erase also removes the files of the volume's server, and those of a format or a copy that was cut short.
func (m *Manager) erase(v machine.Volume) error {
	_ = awaitUnused(File(m.opts.Dir, v.ID)) // a server writes its map of changes as it ends; the file may be missing
	var errs []error
	for _, suffix := range []string{"", newSuffix, ".tree", volumeserver.ChangesSuffix, volumeserver.SocketSuffix, volumeserver.RegionsSuffix} {
		errs = append(errs, os.RemoveAll(File(m.opts.Dir, v.ID)+suffix))
	}
	errs = append(errs, durable.Mkdir(m.opts.Dir))
	return errors.Join(errs...)
}

func gigabytes(n int) int64 { return int64(n) << 30 }
