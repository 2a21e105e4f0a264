package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"rouse/internal/api"
)

// rollBack also runs after an interrupt, so it has a deadline of its own.
func (d *Deploy) rollBack(ctx context.Context, existing []api.Machine) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(d.Timeout, DefaultTimeout))
	defer cancel()
	for _, old := range d.replaced {
		if d.overtaken(ctx, old) {
			continue
		}
		d.say("Putting the previous version back on machine %s", old.ID)
		_, failed := d.Client.UpdateMachine(ctx, d.App.Name, old.ID, api.MachineRequest{
			Config: &api.RequestConfig{Config: old.Config}, CurrentVersion: old.Version, SkipLaunch: old.State.Asleep(),
		})
		err = errors.Join(err, failed)
	}
	for _, m := range d.created {
		if !d.overtaken(ctx, m) {
			d.say("Destroying the new machine %s", m.ID)
			err = errors.Join(err, d.destroy(ctx, m))
		}
	}
	err = errors.Join(err, d.destroyPlacedSince(ctx, existing))
	if err != nil {
		return fmt.Errorf("the rollback failed too: %w", err)
	}
	return nil
}

// destroyPlacedSince removes what requests placed with this deploy's config.
func (d *Deploy) destroyPlacedSince(ctx context.Context, existing []api.Machine) error {
	machines, err := d.Client.Machines(ctx, d.App.Name)
	for _, m := range machines {
		if m.OnDemand && !slices.ContainsFunc(existing, func(old api.Machine) bool { return old.ID == m.ID || sameConfig(old.Config, m.Config) }) {
			d.say("Destroying machine %s, which a request placed meanwhile", m.ID)
			err = errors.Join(err, d.destroy(ctx, m))
		}
	}
	return err
}

// overtaken reports whether somebody else has since updated or destroyed a
// machine, which is then no longer this deploy's to undo.
func (d *Deploy) overtaken(ctx context.Context, m api.Machine) bool {
	now, err := d.Client.Machine(ctx, d.App.Name, m.ID)
	return err == nil && now.Version != m.Version || isGone(err)
}
