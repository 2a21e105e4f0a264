// Package deploy puts a directory on a node as an app. It is all policy, run by
// the client through the public API: upload, replace the machines one at a
// time, see each become ready, and put the old version back if one does not.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"rouse/internal/api"
	"rouse/internal/appconfig"
	"rouse/internal/bundle"
	"rouse/internal/client"
	"rouse/internal/machine"
)

// DefaultTimeout is how long a machine gets to become ready.
const DefaultTimeout = 2 * time.Minute

// Deploy is one deploy.
type Deploy struct {
	Client *client.Client
	App    *appconfig.App
	// Dir holds the app's files.
	Dir string
	// Timeout is how long each machine gets to become ready.
	Timeout time.Duration
	// Detach skips the wait for readiness, and so the rollback.
	Detach bool
	// Progress gets a line for each step.
	Progress io.Writer

	// replaced holds machines as they were before this deploy updated them, and
	// created those that it made.
	replaced, created []api.Machine
}

// Run deploys, and returns the app.
func (d *Deploy) Run(ctx context.Context) (api.App, error) {
	image, err := d.upload(ctx)
	if err != nil {
		return api.App{}, err
	}
	app, err := d.Client.App(ctx, d.App.Name)
	if client.HasStatus(err, http.StatusNotFound) {
		app, err = d.Client.CreateApp(ctx, d.App.Name)
	}
	if err != nil {
		return app, err
	}
	existing, err := d.Client.Machines(ctx, app.Name)
	if err != nil {
		return app, err
	}
	for _, group := range d.App.Groups {
		group.Config.Image = image
		if err := d.deployGroup(ctx, group, existing); err != nil {
			if len(existing) == 0 {
				return app, err // the machine stays, for its logs
			}
			return app, errors.Join(err, d.rollBack(ctx))
		}
	}
	return app, d.destroyDroppedGroups(ctx, existing)
}

func (d *Deploy) say(format string, args ...any) { fmt.Fprintf(d.Progress, format+"\n", args...) }

// upload packs to a file first, so that nothing is sent if packing fails.
func (d *Deploy) upload(ctx context.Context) (image string, err error) {
	packed, err := os.CreateTemp("", "rouse-bundle-*")
	if err != nil {
		return "", err
	}
	defer packed.Close()
	if err := os.Remove(packed.Name()); err != nil { // so that it is not packed into itself
		return "", err
	}
	files, err := bundle.Pack(packed, d.Dir)
	if err != nil {
		return "", fmt.Errorf("pack %s: %w", d.Dir, err)
	}
	size, err := packed.Seek(0, io.SeekCurrent)
	if err != nil {
		return "", err
	}
	d.say("Uploading %s (files: %d, packed: %d KiB)", d.Dir, files, (size+1023)/1024)
	return d.Client.Upload(ctx, io.NewSectionReader(packed, 0, size))
}

func groupOf(m api.Machine) string { return m.Config.Metadata[machine.MetadataProcessGroup] }

// deployGroup updates a group's machines, and adds any that it lacks.
func (d *Deploy) deployGroup(ctx context.Context, group appconfig.Group, existing []api.Machine) error {
	request := api.MachineRequest{Config: &api.RequestConfig{Config: group.Config}}
	missing := 1
	if service := group.Config.Service(); service != nil {
		missing = max(missing, service.MinMachinesRunning)
	}
	for _, old := range existing {
		if groupOf(old) != group.Name {
			continue
		}
		missing--
		d.say("Updating machine %s (%s)", old.ID, group.Name)
		update := request
		update.CurrentVersion = old.Version
		updated, err := d.Client.UpdateMachine(ctx, d.App.Name, old.ID, update)
		if err != nil {
			return err
		}
		old.Version = updated.Version
		d.replaced = append(d.replaced, old)
		if err := d.verify(ctx, updated); err != nil {
			return err
		}
	}
	request.Region = d.App.Region
	for ; missing > 0; missing-- {
		created, err := d.Client.CreateMachine(ctx, d.App.Name, request)
		if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == "insufficient_capacity" {
			return fmt.Errorf("%w: change primary_region, or pass --region", err)
		} else if err != nil {
			return err
		}
		d.say("Created machine %s (%s) in %s", created.ID, group.Name, created.Region)
		d.created = append(d.created, created)
		if err := d.verify(ctx, created); err != nil {
			return err
		}
	}
	return nil
}

// rollBack also runs after an interrupt, so it has a deadline of its own.
func (d *Deploy) rollBack(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(d.Timeout, DefaultTimeout))
	defer cancel()
	for _, old := range d.replaced {
		d.say("Putting the previous version back on machine %s", old.ID)
		_, failed := d.Client.UpdateMachine(ctx, d.App.Name, old.ID, api.MachineRequest{
			Config: &api.RequestConfig{Config: old.Config}, CurrentVersion: old.Version, SkipLaunch: old.State.Asleep(),
		})
		err = errors.Join(err, failed)
	}
	for _, m := range d.created {
		d.say("Destroying the new machine %s", m.ID)
		err = errors.Join(err, d.Client.DestroyMachine(ctx, d.App.Name, m.ID, true))
	}
	if err != nil {
		return fmt.Errorf("the rollback failed too: %w", err)
	}
	return nil
}

// destroyDroppedGroups leaves machines that no deploy made alone.
func (d *Deploy) destroyDroppedGroups(ctx context.Context, existing []api.Machine) error {
	for _, m := range existing {
		name := groupOf(m)
		if name == "" || slices.ContainsFunc(d.App.Groups, func(g appconfig.Group) bool { return g.Name == name }) {
			continue
		}
		d.say("Destroying machine %s: process group %s is no longer in the config", m.ID, name)
		if err := d.Client.DestroyMachine(ctx, d.App.Name, m.ID, true); err != nil {
			return err
		}
	}
	return nil
}
