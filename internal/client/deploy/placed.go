package deploy

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// alignPlaced gives the new version to the machines that requests placed, including any placed
// during this change. A machine that is asleep, or that the new config does not allow where it
// is, is destroyed instead: a request will place another if need be.
func (c *change) alignPlaced(ctx context.Context) error {
	machines, err := c.Client.Machines(ctx, c.app)
	for _, m := range machines {
		i := slices.IndexFunc(machines, func(model api.Machine) bool {
			return isOwned(model) && groupOf(model) == groupOf(m) && c.touched(model)
		})
		if i < 0 || !m.OnDemand || m.HostStatus != api.HostOK || m.Retired || sameVersion(m, machines[i]) {
			continue
		}
		config := withoutTrial(machines[i].Config)
		if m.State == machine.Started && mayStay(m, config) && c.canBecome(m, config) {
			err = c.update(ctx, m, copyOf(machines[i], config))
			if isGone(err) {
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

// touched reports whether this change created or updated a machine's current version.
func (c *change) touched(m api.Machine) bool {
	return slices.ContainsFunc(slices.Concat(c.replaced, c.created), func(ours api.Machine) bool { return ours.Version == m.Version })
}

// sameVersion reports whether two machines have the same config and secrets, apart from their standbys lists.
func sameVersion(a, b api.Machine) bool {
	first, _ := json.Marshal(withoutTrial(a.Config.WithoutStandbys()))
	second, _ := json.Marshal(withoutTrial(b.Config.WithoutStandbys()))
	return string(first) == string(second) && a.SecretsDigest == b.SecretsDigest
}

func mayStay(m api.Machine, config machine.Config) bool {
	regions := config.Wake.Regions
	if primary := config.Env[machine.EnvPrimaryRegion]; len(regions) == 0 && primary != "" {
		regions = []string{primary}
	}
	return config.Service() != nil && slices.Contains(regions, m.Region) && maps.Equal(config.Wake.HostLabels, m.Config.Wake.HostLabels)
}
