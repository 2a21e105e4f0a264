package deploy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"rouse/internal/api"
	"rouse/internal/client"
	"rouse/internal/machine"
)

func groupOf(m api.Machine) string { return m.Config.Group() }

// deployGroup updates a group's machines in every region, and adds any that the
// primary region lacks. Those that requests placed come last: until the owner's
// have passed, requests have the old version to fall back on.
func (d *Deploy) deployGroup(ctx context.Context, group machine.Group, existing []api.Machine) error {
	r, config := rosterOf(existing, group.Name), group.Config
	wanted := d.wantedIn(group, r)
	for _, old := range r.owned {
		if !d.canBecome(old, config) {
			d.superseded = append(d.superseded, old)
			continue
		}
		wanted[old.Region]--
		if err := d.update(ctx, old, withVolume(config, old.Config.Mount().Volume)); err != nil {
			return err
		}
	}
	for _, standby := range r.standbys { // one that watches a machine that is away takes its place
		i := slices.IndexFunc(r.away, func(m api.Machine) bool {
			return slices.Contains(standby.Config.Standbys, m.ID) && wanted[m.Region] > 0
		})
		if i < 0 || !d.canBecome(standby, config) {
			continue
		}
		wanted[r.away[i].Region]--
		if err := d.update(ctx, standby, config); err != nil {
			return err
		}
	}
	for _, region := range slices.Sorted(maps.Keys(wanted)) {
		for range wanted[region] {
			err := d.create(ctx, group.Name, region, config, existing)
			if hasCode(err, api.CodeNoRoom) && len(r.away) > 0 && len(d.replaced)+len(d.created) > 0 {
				d.say("Warning: %s has fewer machines than before in %s: %v", d.App.Name, region, err)
				break
			} else if err != nil {
				return err
			}
		}
	}
	return d.alignPlaced(ctx, group.Name, group.Config)
}

// wantedIn returns how many of the owner's machines each region should have: as many
// as it has, counting those that are away, and enough in the primary region.
func (d *Deploy) wantedIn(group machine.Group, r roster) map[string]int {
	wanted, primary, least := map[string]int{}, d.App.Region, 1
	for _, m := range slices.Concat(r.owned, r.away) {
		if isOwned(m) {
			wanted[m.Region]++
			primary = cmp.Or(primary, m.Region)
		}
	}
	if service := group.Config.Service(); service != nil {
		least = max(least, service.MinMachinesRunning)
	}
	wanted[primary] = max(wanted[primary], least)
	return wanted
}

// alignPlaced gives a config to the group's machines that requests placed, also
// during this deploy. One that sleeps, or that may no longer be where it is, is
// destroyed instead: a request will place another if it needs one.
func (d *Deploy) alignPlaced(ctx context.Context, group string, config machine.Config) error {
	machines, err := d.Client.Machines(ctx, d.App.Name)
	for _, m := range machines {
		switch {
		case !m.OnDemand || m.HostStatus != api.HostOK || m.Retired || groupOf(m) != group || sameConfig(m.Config, config):
		case m.State == machine.Started && mayStay(m, config) && d.canBecome(m, config):
			if err = d.update(ctx, m, config); isGone(err) {
				err = nil
			}
		default:
			d.say("Destroying machine %s, which a request placed in %s", m.ID, m.Region)
			err = d.destroy(ctx, m)
		}
		if err != nil {
			break
		}
	}
	return err
}

func sameConfig(a, b machine.Config) bool {
	first, _ := json.Marshal(a.Plain())
	second, _ := json.Marshal(b.Plain())
	return string(first) == string(second)
}

func mayStay(m api.Machine, config machine.Config) bool {
	regions := config.Wake.Regions
	if primary := config.Env[machine.EnvPrimaryRegion]; len(regions) == 0 && primary != "" {
		regions = []string{primary}
	}
	return config.Service() != nil && slices.Contains(regions, m.Region) && maps.Equal(config.Wake.HostLabels, m.Config.Wake.HostLabels)
}

func isGone(err error) bool { return client.HasStatus(err, http.StatusNotFound) }

func hasCode(err error, code string) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Code == code
}

// update and create sit out an interrupt: the host would finish the operation
// anyway, and the rollback has to know of it.
func (d *Deploy) update(ctx context.Context, old api.Machine, config machine.Config) error {
	d.say("Updating machine %s (%s) on %s", old.ID, groupOf(old), old.Host)
	req := api.MachineRequest{Config: &api.RequestConfig{Config: config}, CurrentVersion: old.Version}
	updated, err := d.Client.UpdateMachine(context.WithoutCancel(ctx), d.App.Name, old.ID, req)
	if req.SkipLaunch = hasCode(err, api.CodeNoRoom) && old.State.Asleep(); req.SkipLaunch {
		updated, err = d.Client.UpdateMachine(context.WithoutCancel(ctx), d.App.Name, old.ID, req)
	}
	if err != nil {
		return err
	}
	old.Version = updated.Version
	d.replaced = append(d.replaced, old)
	if req.SkipLaunch {
		d.say("Machine %s is updated, but not checked: its host has no room to boot it", old.ID)
		return nil
	}
	return d.verify(ctx, updated)
}

func (d *Deploy) create(ctx context.Context, group, region string, config machine.Config, existing []api.Machine) (err error) {
	var volume string
	var isNew bool
	if len(config.Mounts) > 0 {
		if volume, isNew, err = d.provideVolume(ctx, config, region); err != nil {
			return err
		}
	}
	created, err := d.Client.CreateMachine(context.WithoutCancel(ctx), d.App.Name, api.MachineRequest{
		Name: freeName(group, slices.Concat(existing, d.created)), Region: region, Config: &api.RequestConfig{Config: withVolume(config, volume)},
	})
	if isNew && hasCode(err, api.CodeNoRoom) { // it is empty, and would tie every later try to that host
		err = errors.Join(err, d.Client.DestroyVolume(context.WithoutCancel(ctx), d.App.Name, volume))
	}
	if hasCode(err, "name_taken") {
		return fmt.Errorf("another deploy is under way: %w", err)
	} else if err != nil {
		return err
	}
	d.say("Created machine %s (%s) on %s in %s", created.ID, groupOf(created), created.Host, created.Region)
	d.created = append(d.created, created)
	return d.verify(ctx, created)
}

func (d *Deploy) destroy(ctx context.Context, m api.Machine) error {
	if m.HostStatus != api.HostOK {
		return d.retire(ctx, m)
	}
	d.mentionVolume(m)
	if err := d.Client.DestroyMachine(ctx, d.App.Name, m.ID, true); !isGone(err) {
		return err
	}
	return nil
}

// retire lets a machine finish its requests first. If its host is away, it goes
// when that is back.
func (d *Deploy) retire(ctx context.Context, m api.Machine) error {
	if m.HostStatus != api.HostOK {
		d.say("Machine %s is retired, and goes when its host %s is back", m.ID, m.Host)
	} else {
		d.mentionVolume(m)
	}
	if err := d.Client.RetireMachine(ctx, d.App.Name, m.ID); !isGone(err) {
		return err
	}
	return nil
}

// freeName gives two deploys at once the same name, so that the second is
// refused and the group gets no extra machine.
func freeName(group string, taken []api.Machine) string {
	for n := 1; ; n++ {
		name := fmt.Sprint(machine.NameFrom(group), "-", n)
		if !slices.ContainsFunc(taken, func(m api.Machine) bool { return m.Name == name }) {
			return name
		}
	}
}
