package hostd

import (
	"cmp"
	"context"
	"maps"
	"time"

	"rouse/internal/model/machine"
)

// Update replaces a machine's config and secrets, ending its run.
func (h *Host) Update(ctx context.Context, id string, u machine.Update) (machine.Status, error) {
	if now, err := h.Get(id); err == nil && now.Config.Mount().Volume != u.Config.Mount().Volume {
		return machine.Status{}, machine.Errorf(machine.ErrInvalid, "a machine cannot gain, lose or change its volume: create another in place of %s", id)
	}
	if err := h.checkConfig(&u.Config); err != nil {
		return machine.Status{}, err
	}
	return h.command(ctx, id, func(m *machineActor) (err error) {
		if u.Version != "" && u.Version != m.spec.Version {
			return machine.Errorf(machine.ErrPrecondition, "machine %s is at version %s, not %s", id, m.spec.Version, u.Version)
		}
		next := *m.spec
		next.Version = machine.NewVersion()
		next.Config = u.Config
		next.Secrets = u.Secrets
		next.UpdatedAt = time.Now().UTC()
		next.Cordoned = next.Cordoned || u.Cordon
		if u.PreviousSecrets {
			next.Secrets, err = m.previousSecrets()
		}
		if err := cmp.Or(err, m.assignDriver(&next)); err != nil {
			return err
		}
		if err := m.provision(&next, u.Launch); err != nil {
			return err
		}
		h.images.MarkUsed(m.spec.Config.Image) // a rollback may need it when no machine uses it any more
		return m.runOperation(intent{Operation: opUpdate, Source: machine.SourceUser, Next: &next, Launch: u.Launch})
	})
}

// Cordon keeps requests from a machine, or with false lets them come again.
func (h *Host) Cordon(ctx context.Context, id string, cordoned bool) error {
	return h.editSpec(ctx, id, func(spec *machine.Spec) { spec.Cordoned = cordoned })
}

// SetMetadata sets some keys, and deletes those with no value. With whole, it deletes the rest too.
func (h *Host) SetMetadata(ctx context.Context, id string, values map[string]*string, whole bool) error {
	return h.editSpec(ctx, id, func(spec *machine.Spec) {
		metadata := map[string]string{}
		if !whole {
			maps.Copy(metadata, spec.Config.Metadata)
		}
		for key, value := range values {
			delete(metadata, key)
			if value != nil {
				metadata[key] = *value
			}
		}
		spec.Config.Metadata = metadata
	})
}

// editSpec changes what needs no new version, and leaves the run alone.
func (h *Host) editSpec(ctx context.Context, id string, change func(*machine.Spec)) error {
	_, err := h.command(ctx, id, func(m *machineActor) error {
		before := m.spec
		next := *m.spec
		change(&next)
		if err := next.Config.Validate(); err != nil {
			return err
		}
		m.spec = &next
		if err := m.commit(); err != nil {
			m.spec = before
			return err
		}
		m.publish()
		return nil
	})
	return err
}
