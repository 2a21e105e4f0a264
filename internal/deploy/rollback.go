package deploy

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"rouse/internal/api"
	"rouse/internal/client"
)

// rollBack also runs after an interrupt, so it has a deadline of its own.
func (d *Deploy) rollBack(ctx context.Context) (err error) {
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
			err = errors.Join(err, d.Client.DestroyMachine(ctx, d.App.Name, m.ID, true))
		}
	}
	if err != nil {
		return fmt.Errorf("the rollback failed too: %w", err)
	}
	return nil
}

// overtaken reports whether somebody else has since updated or destroyed a
// machine, which is then no longer this deploy's to undo.
func (d *Deploy) overtaken(ctx context.Context, m api.Machine) bool {
	now, err := d.Client.Machine(ctx, d.App.Name, m.ID)
	return err == nil && now.Version != m.Version || client.HasStatus(err, http.StatusNotFound)
}
