package deploy

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// alignPlaced makes the machines that requests placed, also during this change, like the
// owner's of their group. One that sleeps, or that may no longer be where it is, is
// destroyed instead: a request will place another if it needs one.
func (c *change) alignPlaced(ctx context.Context) error {
	machines, err := c.Client.Machines(ctx, c.app)
	for _, m := range machines {
		i := slices.IndexFunc(machines, func(model api.Machine) bool {
			return isOwned(model) && groupOf(model) == groupOf(m) && c.touched(model)
		})
		if i < 0 || !m.OnDemand || m.HostStatus != api.HostOK || m.Retired || sameVersion(m, machines[i]) {
			continue
		}
		if config := settled(machines[i].Config); m.State == machine.Started && mayStay(m, config) && c.canBecome(m, config) {
			if err = c.update(ctx, m, copyOf(machines[i], config)); isGone(err) {
				err = nil
			}
		} else {
			c.say("Destroying machine %s, which a request placed in %s", m.ID, m.Region)
			err = c.retire(ctx, m)
		}
		if err != nil {
			break
		}
	}
	return err
}

// touched reports whether this change made a machine what it is.
func (c *change) touched(m api.Machine) bool {
	return slices.ContainsFunc(slices.Concat(c.replaced, c.created), func(ours api.Machine) bool { return ours.Version == m.Version })
}

// sameVersion reports whether two machines run the same, whichever they stand by for.
func sameVersion(a, b api.Machine) bool {
	first, _ := json.Marshal(settled(a.Config.WithoutStandbys()))
	second, _ := json.Marshal(settled(b.Config.WithoutStandbys()))
	return string(first) == string(second) && a.SecretsDigest == b.SecretsDigest
}

func mayStay(m api.Machine, config machine.Config) bool {
	regions := config.Wake.Regions
	if primary := config.Env[machine.EnvPrimaryRegion]; len(regions) == 0 && primary != "" {
		regions = []string{primary}
	}
	return config.Service() != nil && slices.Contains(regions, m.Region) && maps.Equal(config.Wake.HostLabels, m.Config.Wake.HostLabels)
}
