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

const regionAdvice = "change primary_region, or pass --region"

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
	if region := d.App.Region; region != "" && len(existing) > 0 && existing[0].Region != region {
		return app, fmt.Errorf("%s runs in region %s, not %q: %s", app.Name, existing[0].Region, region, regionAdvice)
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
	config, missing := &api.RequestConfig{Config: group.Config}, 1
	if service := group.Config.Service(); service != nil {
		missing = max(missing, service.MinMachinesRunning)
	}
	for _, old := range existing {
		if groupOf(old) == group.Name {
			missing--
			if err := d.update(ctx, old, config); err != nil {
				return err
			}
		}
	}
	for ; missing > 0; missing-- {
		if err := d.create(ctx, freeName(group.Name, slices.Concat(existing, d.created)), config); err != nil {
			return err
		}
	}
	return nil
}

// update and create sit out an interrupt: the host would finish the operation
// anyway, and the rollback has to know of it.
func (d *Deploy) update(ctx context.Context, old api.Machine, config *api.RequestConfig) error {
	d.say("Updating machine %s (%s)", old.ID, groupOf(old))
	updated, err := d.Client.UpdateMachine(context.WithoutCancel(ctx), d.App.Name, old.ID,
		api.MachineRequest{Config: config, CurrentVersion: old.Version})
	if err != nil {
		return err
	}
	old.Version = updated.Version
	d.replaced = append(d.replaced, old)
	return d.verify(ctx, updated)
}

func (d *Deploy) create(ctx context.Context, name string, config *api.RequestConfig) error {
	created, err := d.Client.CreateMachine(context.WithoutCancel(ctx), d.App.Name,
		api.MachineRequest{Name: name, Region: d.App.Region, Config: config})
	switch failure, _ := errors.AsType[*api.Error](err); {
	case failure != nil && failure.Code == "insufficient_capacity":
		return fmt.Errorf("%w: %s", err, regionAdvice)
	case failure != nil && failure.Code == "name_taken":
		return fmt.Errorf("another deploy is under way: %w", err)
	case err != nil:
		return err
	}
	d.say("Created machine %s (%s) in %s", created.ID, groupOf(created), created.Region)
	d.created = append(d.created, created)
	return d.verify(ctx, created)
}

// freeName gives two deploys at once the same name, so that the host refuses
// the second and the group gets no extra machine.
func freeName(group string, taken []api.Machine) string {
	for n := 1; ; n++ {
		name := fmt.Sprint(machine.NameFrom(group), "-", n)
		if !slices.ContainsFunc(taken, func(m api.Machine) bool { return m.Name == name }) {
			return name
		}
	}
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
