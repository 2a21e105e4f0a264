package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// recordOf returns an app's current release, which is the latest that has passed.
func recordOf(ctx context.Context, c *client.Client, app string) (cluster.Release, error) {
	releases, err := c.Releases(ctx, app)
	if err != nil && !isGone(err) {
		return cluster.Release{}, err
	}
	record := cluster.RecordOf(releases)
	if record == nil {
		return cluster.Release{}, machine.Errorf(machine.ErrNotFound, "%s has no release that has passed: run a plain `rouse deploy` first", app)
	}
	return record.Release, nil
}

// KeepImage makes d a deploy of its config alone, with the image of the app's current release.
func (d *Deploy) KeepImage(ctx context.Context) (cluster.Release, error) {
	current, err := recordOf(ctx, d.Client, d.App.Name)
	d.Image = current.Image
	d.basedOn = current.ID
	return current, err
}

// checkBase refuses a deploy that was derived from a release which is no longer the current one,
// since it would undo the deploy that came between. The caller holds the app's leases.
func (d *Deploy) checkBase(ctx context.Context) error {
	if d.basedOn == "" {
		return nil
	}
	current, err := recordOf(ctx, d.Client, d.App.Name)
	if err == nil && current.ID != d.basedOn {
		return fmt.Errorf("%w, and has made release v%d meanwhile: run this again", ErrBusy, current.Version)
	}
	return err
}

// redeploy returns a deploy of a release's image and config, with no release command.
func redeploy(o Options, app string, r cluster.Release, description string) *Deploy {
	if r.Rollout.Strategy == cluster.Immediate { // immediate may have been meant for that one deploy
		r.Rollout.Strategy = cluster.Rolling
	}
	return &Deploy{
		Options: o, Image: r.Image, Description: description,
		App: &appconfig.App{Name: app, Region: r.Region, Rollout: r.Rollout, Groups: r.Groups},
	}
}

// Resize sets the memory of a process group's machines.
type Resize struct {
	Options
	App string
	// Group may be empty, for the default group. Plan then fills it in.
	Group    string
	MemoryMB int
}

// Plan returns a deploy of the app's current release with the new memory, or nil if it has that memory already.
func (r *Resize) Plan(ctx context.Context) (*Deploy, error) {
	current, err := recordOf(ctx, r.Client, r.App)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, group := range current.Groups {
		names = append(names, group.Name)
	}
	if r.Group, err = chooseGroupName(r.App, r.Group, names); err != nil {
		return nil, err
	}
	guest := &current.Groups[slices.Index(names, r.Group)].Config.Guest
	if guest.Memory() == r.MemoryMB {
		return nil, nil
	}
	guest.MemoryMB = r.MemoryMB
	d := redeploy(r.Options, r.App, current, fmt.Sprintf("scale memory of %s to %d MB", r.Group, r.MemoryMB))
	d.basedOn = current.ID
	return d, nil
}

// chooseGroupName returns the wanted process group, which is by default the only one, or "app".
func chooseGroupName(app, wanted string, names []string) (string, error) {
	if wanted == "" && len(names) == 1 {
		return names[0], nil
	}
	name := cmp.Or(wanted, "app")
	if !slices.Contains(names, name) {
		return "", fmt.Errorf("%s has no process group %q: choose one of %s with --process-group", app, name, strings.Join(names, ", "))
	}
	return name, nil
}

// lastRollout returns the settings of the app's last complete release, or else the defaults.
func lastRollout(ctx context.Context, c *client.Client, app string) (cluster.Rollout, error) {
	releases, err := c.Releases(ctx, app)
	i := slices.IndexFunc(releases, func(r cluster.Release) bool { return r.Status == cluster.ReleaseComplete })
	if i < 0 {
		return cluster.Rollout{}, err
	}
	return releases[i].Rollout, nil
}
