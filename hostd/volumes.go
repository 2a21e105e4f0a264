package hostd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"rouse/hostd/internal/journal"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// A volume's entries in the log are its states. Creating and Destroying are intents,
// which the next daemon carries out if this one does not.
//
//	creating → created → destroying → (forgotten)
var volumeStream = journal.Stream[machine.Volume]{Tag: 'v', Keep: 1}

// volume is a volume as its host holds it. Host.mu guards it.
type volume struct {
	machine.Volume
	// machine is the id of the one that has it.
	machine string
	// busy is set while an operation is under way.
	busy bool
}

func (h *Host) volumesDir() string { return filepath.Join(h.opts.Dir, "volumes") }

func (h *Host) volumeFile(id string) string {
	if id == "" {
		return ""
	}
	return filepath.Join(h.volumesDir(), id+".ext4")
}

// CreateVolume makes an empty volume, or refuses with ErrNoRoom.
func (h *Host) CreateVolume(app, name string, sizeGB int) (machine.Volume, error) {
	if err := machine.CheckVolume(name, sizeGB); err != nil {
		return machine.Volume{}, err
	}
	if !h.tasks.Enter() {
		return machine.Volume{}, errClosing
	}
	defer h.tasks.Leave()
	v := machine.Volume{
		ID: machine.VolumePrefix + machine.NewID(), Name: name, App: app, Region: h.opts.Node.Region, Host: h.opts.Node.Name,
		SizeGB: sizeGB, State: machine.Creating, CreatedAt: time.Now().UTC(),
	}
	if err := h.images.MakeRoom(int64(sizeGB) << 30); err != nil {
		return v, err
	}
	if err := h.recordVolume(v); err != nil {
		return v, err
	}
	err := h.finishVolume(v)
	v.State = machine.Created
	return v, err
}

// DestroyVolume deletes a volume that no machine has, with all its data.
func (h *Host) DestroyVolume(app, id string) (v machine.Volume, err error) {
	if !h.tasks.Enter() {
		return v, errClosing
	}
	defer h.tasks.Leave()
	held, err := h.occupyVolume(app, id)
	if err != nil {
		return v, err
	} else if v = held.Volume; held.machine != "" {
		h.freeVolume(id)
		return v, machine.Errorf(machine.ErrPrecondition, "volume %s is in use: destroy machine %s first", id, held.machine)
	}
	v.State = machine.Destroying
	if err := h.recordVolume(v); err != nil {
		h.freeVolume(id)
		return v, err
	}
	err = h.finishVolume(v)
	v.State = machine.Destroyed
	return v, err
}

// occupyVolume makes a volume busy until freeVolume, and returns it as it is then.
func (h *Host) occupyVolume(app, id string) (volume, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch held := h.volumes[id]; {
	case held == nil || held.App != app:
		return volume{}, machine.Errorf(machine.ErrNotFound, "volume not found: %q", id)
	case held.busy:
		return volume{}, machine.Errorf(machine.ErrPrecondition, "volume %s is busy with another operation", id)
	default:
		held.busy = true
		return *held, nil
	}
}

// finishVolume carries out the intent in a busy volume's state.
func (h *Host) finishVolume(v machine.Volume) (failure error) {
	defer h.freeVolume(v.ID)
	if v.State == machine.Creating {
		failure = h.volumeStep("format", v, h.formatVolume)
		if failure == nil {
			v.State = machine.Created
			return h.recordVolume(v)
		} else if h.ctx.Err() != nil {
			return errClosing
		}
	}
	if err := h.volumeStep("erase", v, h.eraseVolume); err != nil {
		return errors.Join(failure, err)
	}
	v.State = machine.Destroyed
	return errors.Join(failure, h.recordVolume(v))
}

func (h *Host) volumeStep(name string, v machine.Volume, do func(machine.Volume) error) error {
	err := h.fault("before volume/" + name)
	if err == nil {
		err = do(v)
	}
	if err != nil {
		return fmt.Errorf("%s volume %s: %w", name, v.ID, err)
	}
	return h.fault("after volume/" + name)
}

func (h *Host) formatVolume(v machine.Volume) error {
	ctx, cancel := context.WithTimeout(h.ctx, prepareTimeout)
	defer cancel()
	if err := durable.Mkdir(h.volumesDir()); err != nil {
		return err
	}
	return makeVolumeFile(ctx, h.volumeFile(v.ID), int64(v.SizeGB)<<30)
}

// eraseVolume also removes what a format that was cut short left beside the file.
func (h *Host) eraseVolume(v machine.Volume) (err error) {
	for _, suffix := range []string{"", ".new", ".tree"} {
		err = errors.Join(err, os.RemoveAll(h.volumeFile(v.ID)+suffix))
	}
	return errors.Join(err, durable.Mkdir(h.volumesDir()))
}

// recordVolume commits a busy volume's state, and then shows it.
func (h *Host) recordVolume(v machine.Volume) error {
	change := volumeStream.Append(v.ID, v)
	if v.State == machine.Destroyed {
		change = journal.Forget(v.ID)
	}
	if err := h.commit(change); err != nil {
		return fmt.Errorf("record volume %s: %w", v.ID, err)
	}
	h.mu.Lock()
	held := cmp.Or(h.volumes[v.ID], &volume{busy: true})
	held.Volume = v
	h.volumes[v.ID] = held
	if v.State == machine.Destroyed {
		delete(h.volumes, v.ID)
	}
	h.mu.Unlock()
	h.opts.Gate.ObserveVolume(v)
	return nil
}

func (h *Host) freeVolume(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.volumes[id]; held != nil {
		held.busy = false
	}
}

// attachLocked gives a new machine its volume, which it keeps until it is destroyed.
func (h *Host) attachLocked(spec *machine.Spec) error {
	if len(spec.Config.Mounts) == 0 {
		return nil
	}
	id := spec.Config.Mount().Volume
	switch held := h.volumes[id]; {
	case held == nil || held.App != spec.App || held.State != machine.Created || held.busy:
		return machine.Errorf(machine.ErrInvalid, "%s has no volume %q on host %s", spec.App, id, h.opts.Node.Name)
	case held.machine != "":
		return machine.Errorf(machine.ErrPrecondition, "volume %s is in use by machine %s", id, held.machine)
	default:
		held.machine = spec.ID
		return nil
	}
}

func (h *Host) loadVolume(id string) error {
	latest, err := volumeStream.Newest(h.journal, id, 1)
	if err != nil || len(latest) == 0 {
		return cmp.Or(err, fmt.Errorf("the entries of volume %s are incomplete", id))
	}
	v := latest[0]
	if !h.opts.Node.Host || v.Region != h.opts.Node.Region {
		return mismatchError(fmt.Sprintf("this node has volumes, so it needs the host role and --region %s until they are destroyed", v.Region))
	}
	h.volumes[id] = &volume{Volume: v, busy: v.State != machine.Created}
	return nil
}

func (h *Host) recoverVolumes() {
	h.mu.RLock()
	var all []machine.Volume
	for _, held := range h.volumes {
		all = append(all, held.Volume)
	}
	h.mu.RUnlock()
	for _, v := range all {
		h.opts.Gate.ObserveVolume(v)
		if v.State != machine.Created {
			h.tasks.Go(func() {
				if err := h.finishVolume(v); err != nil {
					h.opts.Logger.Error("an operation on a volume was not finished", "error", err)
				}
			})
		}
	}
}
