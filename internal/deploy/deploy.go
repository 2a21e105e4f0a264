// Package deploy puts an app on a cluster. It is all policy, run by the client
// through the public API: provide the image, replace the machines one at a
// time, see each become ready, and put the old version back if one does not.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"rouse/internal/api"
	"rouse/internal/appconfig"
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
	// Image, if set, is deployed whatever the config and the directory hold.
	Image string
	// Timeout is how long each machine gets to become ready.
	Timeout time.Duration
	// Detach skips the wait for readiness, and so the rollback.
	Detach bool
	// Progress gets a line for each step.
	Progress io.Writer

	// replaced holds machines as they were before this deploy updated them, and
	// created those that it made.
	replaced, created []api.Machine
	// superseded holds those that could not be updated, and have successors.
	superseded []api.Machine
	hosts      []api.Host
}

// Run deploys, and returns the app.
func (d *Deploy) Run(ctx context.Context) (api.App, error) {
	if err := d.checkRegions(ctx); err != nil {
		return api.App{}, err
	}
	image, err := d.provideImage(ctx)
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
	if err := d.checkVolumes(existing); err != nil {
		return app, err
	}
	for _, group := range d.App.Groups {
		if group.Config.Image = image; !d.canRun(&group.Config) && group.Config.Wake.Isolation == "" && d.canRun(&machine.Config{}) {
			group.Config.Wake.Isolation = machine.IsolateContainer // no host runs plain processes
		}
		if err := d.deployGroup(ctx, group, existing); err != nil {
			if len(existing) == 0 {
				return app, err // the machine stays, for its logs
			}
			return app, errors.Join(err, d.rollBack(ctx, existing))
		}
	}
	for _, m := range d.superseded {
		d.say("Destroying machine %s, which has a successor", m.ID)
		if err := d.retire(context.WithoutCancel(ctx), m); err != nil {
			return app, fmt.Errorf("the new version serves, but so does machine %s: %w", m.ID, err)
		}
	}
	// What could stand in for the new version is given up only once that has worked.
	for _, group := range d.App.Groups {
		for _, m := range rosterOf(existing, group.Name).away {
			if err := d.retire(context.WithoutCancel(ctx), m); err != nil {
				return app, fmt.Errorf("the new version serves, but machine %s may come back with the old one: %w", m.ID, err)
			}
		}
		if err := d.keepStandby(ctx, group.Name); err != nil {
			return app, fmt.Errorf("the new version serves, but its standby may not have it: %w", err)
		}
	}
	return app, d.destroyDroppedGroups(ctx, existing)
}

// checkRegions only warns of an allowed region that has no host: it may be a
// typo, or a region that is yet to come.
func (d *Deploy) checkRegions(ctx context.Context) (err error) {
	if d.hosts, err = d.Client.Hosts(ctx); err != nil {
		return err
	}
	var regions []string
	for _, host := range d.hosts {
		if host.Host && !slices.Contains(regions, host.Region) {
			regions = append(regions, host.Region)
		}
	}
	if primary := d.App.Region; primary != "" && len(regions) > 0 && !slices.Contains(regions, primary) {
		return fmt.Errorf("no host is in region %q, only in %s: change primary_region, or pass --region", primary, strings.Join(regions, ", "))
	}
	for _, region := range d.App.Groups[0].Config.Wake.Regions {
		if !slices.Contains(regions, region) {
			d.say("Warning: [wake] regions has %q, where there is no host: see `rouse hosts`", region)
		}
	}
	return nil
}

func (d *Deploy) say(format string, args ...any) { fmt.Fprintf(d.Progress, format+"\n", args...) }

// destroyDroppedGroups leaves machines that no deploy made alone.
func (d *Deploy) destroyDroppedGroups(ctx context.Context, existing []api.Machine) error {
	for _, m := range existing {
		name := groupOf(m)
		if name == "" || m.Retired || slices.ContainsFunc(d.App.Groups, func(g machine.Group) bool { return g.Name == name }) {
			continue
		}
		d.say("Destroying machine %s: process group %s is no longer in the config", m.ID, name)
		if err := d.destroy(ctx, m); err != nil {
			return err
		}
	}
	return nil
}
