package hostd

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"rouse/hostd/internal/mirrors"
	"rouse/internal/model/machine"
)

type (
	// Mirrors keeps the host's copies of mirrored volumes, and its votes as a witness.
	Mirrors = mirrors.Keeper
	// MirrorNetwork is what Mirrors.Start needs of the cluster.
	MirrorNetwork = mirrors.Network
)

// DefaultRebuildAfter is the default of Options.RebuildAfter.
const DefaultRebuildAfter = mirrors.DefaultRebuildAfter

// Mirrors returns the keeper of the host's mirrored volumes, which calls no other node until its Start.
func (h *Host) Mirrors() *Mirrors { return h.mirrors }

func (h *Host) openMirrors() (err error) {
	h.mirrors, err = mirrors.Open(mirrors.Options{
		Dir:          filepath.Join(h.opts.Dir, "votes"),
		Node:         h.opts.Node.Name,
		Volumes:      h.volumes,
		Machines:     mirrorHost{h},
		RebuildAfter: cmp.Or(h.opts.RebuildAfter, DefaultRebuildAfter),
		Tasks:        h.tasks,
		Logger:       h.opts.Logger,
	})
	return err
}

// mirrorHost is the host as its volumes and their keeper see each other.
type mirrorHost struct{ *Host }

func (h mirrorHost) Has(id string) bool { return h.mirrors.Has(id) }

func (h mirrorHost) Offline(id string, change func() error) error {
	return h.mirrors.Offline(id, change)
}

func (h mirrorHost) Expect(app string, config *machine.Config) error {
	return h.expectMachine(app, config)
}

// Promote leaves a machine that has no room to start restarting, so that the host goes on trying.
func (h mirrorHost) Promote(ctx context.Context, id string, start bool) error {
	return h.command(ctx, id, func(m *machineActor) error {
		before := m.spec
		promoted := *m.spec
		promoted.Config = promoted.Config.WithoutStandbys()
		m.spec = &promoted
		var err error
		if start {
			err = m.reserveAndLaunch(intent{Operation: opStart, Source: machine.SourceHost})
		}
		if errors.Is(err, machine.ErrNoRoom) {
			m.RetryAt = time.Now().UTC().Add(longestBackOff)
			err = cmp.Or(m.setState(machine.Starting), m.setState(machine.Restarting))
		}
		if m.journaledSpec != m.spec {
			if err := m.commit(); err != nil {
				m.spec = before
				return err
			}
			m.publish()
		}
		return err
	})
}

// checkRole refuses a machine that would use a mirror, and a standby with any other volume.
func (h *Host) checkRole(config *machine.Config) error {
	err := h.mirrors.CheckPrimary(config.Mount().Volume)
	switch {
	case !config.IsMirrorStandby():
		return err
	case err == nil:
		return machine.Errorf(machine.ErrInvalid, "a standby cannot have a volume, since it would not have its primary's data: set copies = 2 in [mounts] instead")
	}
	return nil
}

// errVolumeWaits is a launch's failure that is no fault of the app's, and passes when a node returns.
type errVolumeWaits struct{ error }

// confirmVolume precedes each launch and each resume. It returns once a mirrored volume may be used.
func (m *machineActor) confirmVolume() error {
	m.volumeAtRest = false
	err := m.host.mirrors.Confirm(m.host.ctx, m.spec.Config.Mount().Volume, true)
	if err != nil && !errors.Is(err, machine.ErrPrecondition) {
		return errVolumeWaits{err}
	}
	return err
}

// restVolume tells a mirrored volume that its machine is asleep.
func (m *machineActor) restVolume() {
	if m.volumeAtRest || !m.State.Asleep() || m.hasIntent() || m.needsAdoption || len(m.spec.Config.Mounts) == 0 {
		return
	}
	m.volumeAtRest = true
	m.host.mirrors.Rest(m.host.ctx, m.spec.Config.Mount().Volume)
}

// applyCopies gives the machine's volume the number of copies in its mount. The machine has no run, and its next uses the volume's server.
func (m *machineActor) applyCopies(spec *machine.Spec) error {
	mount := spec.Config.Mount()
	if mount.Copies == 0 || spec.Config.IsStandby() {
		return nil
	}
	_, err := m.host.volumes.Edit(mount.Volume, func(v *machine.Volume) error {
		v.Copies = mount.Copies
		return nil
	})
	return err
}
