package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"rouse/internal/api"
	"rouse/internal/machine"
)

// withVolume returns a config with its mount, if it has one, on the given volume.
func withVolume(config machine.Config, id string) machine.Config {
	if len(config.Mounts) > 0 {
		mount := config.Mount()
		mount.Volume = id
		config.Mounts = []machine.Mount{mount}
	}
	return config
}

// provideVolume gives a new machine's config a free volume of its name in the region,
// or else a new one.
func (d *Deploy) provideVolume(ctx context.Context, config machine.Config, region string) (machine.Config, error) {
	if len(config.Mounts) == 0 {
		return config, nil
	}
	mount := config.Mount()
	volumes, err := d.Client.Volumes(ctx, d.App.Name)
	if err != nil {
		return config, err
	}
	free := slices.DeleteFunc(volumes, func(v api.Volume) bool {
		return v.Name != mount.Name || v.Machine != nil || v.State != machine.Created || region != "" && v.Region != region
	})
	if i := slices.IndexFunc(free, func(v api.Volume) bool { return v.HostStatus == api.HostOK }); i >= 0 {
		return withVolume(config, free[i].ID), nil
	} else if len(free) > 0 { // an empty one in its place would look like lost data
		return config, errVolumeAway(free[0].ID, free[0].Host)
	}
	created, err := d.Client.CreateVolume(context.WithoutCancel(ctx), d.App.Name, api.VolumeRequest{
		Name: mount.Name, Region: region, SizeGB: cmp.Or(mount.SizeGB, 1), Compute: config.Guest, Wake: config.Wake,
	})
	if err == nil {
		d.say("Created volume %s (%s, %d GB) on %s", created.ID, created.Name, created.SizeGB, created.Host)
	}
	return withVolume(config, created.ID), err
}

func errVolumeAway(id, host string) error {
	return fmt.Errorf("volume %s is on %s, which cannot be reached: wait for it, or give its data up with `rouse hosts remove %[2]s`", id, host)
}

// checkVolumes refuses a deploy that would replace a machine whose data is out of reach.
func checkVolumes(existing []api.Machine) error {
	for _, m := range existing {
		if len(m.Config.Mounts) > 0 && m.HostStatus != api.HostOK && !m.Retired {
			return errVolumeAway(m.Config.Mount().Volume, m.Host)
		}
	}
	return nil
}

// canBecome reports whether a machine can be updated to a config. It cannot change its
// volume, or its host.
func (d *Deploy) canBecome(m api.Machine, config machine.Config) bool {
	return m.Config.Mount().Name == config.Mount().Name && !slices.ContainsFunc(d.hosts, func(h api.Host) bool {
		_, able := h.DriverFor(&config)
		return h.Name == m.Host && !able && len(m.Config.Mounts) == 0 // with a volume, its host says why not
	})
}

// refuseVolumes names the app's volumes on a host, which no drain can move.
func (d *Deploy) refuseVolumes(ctx context.Context, host string) error {
	volumes, err := d.Client.Volumes(ctx, d.App.Name)
	for _, v := range volumes {
		if v.Host == host && v.HostStatus == api.HostOK {
			return fmt.Errorf("volume %s keeps its data, and any machine that has it, on %s: copy the data, then destroy both", v.ID, host)
		}
	}
	return err
}
