package deploy

import (
	"context"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
)

// mirrorPatience is how long a deploy waits for mirrors. A large one goes on catching up afterwards.
const mirrorPatience = 30 * time.Second

// machines returns the app's machines, without those that the hosts of a mirrored volume make and destroy by themselves.
func (c *change) machines(ctx context.Context) ([]api.Machine, error) {
	machines, err := c.Client.Machines(ctx, c.app)
	return slices.DeleteFunc(machines, func(m api.Machine) bool { return m.Config.IsMirrorStandby() || m.Deposed }), err
}

// reportMirrors says what each mirrored volume would survive, once its mirror is in sync and has the new version.
func (c *change) reportMirrors(ctx context.Context) {
	for deadline := time.Now().Add(mirrorPatience); ; {
		all, err := c.Client.Machines(ctx, c.app)
		if err != nil {
			return // the deploy has succeeded in any case
		}
		primaries := slices.DeleteFunc(slices.Clone(all), func(m api.Machine) bool {
			return m.Volume == nil || m.Volume.Copies < 2 || m.Volume.IsSecondary()
		})
		waits := slices.ContainsFunc(primaries, func(m api.Machine) bool { return !isCovered(m, all) && m.Volume.Mirroring.Problem == "" })
		if waits && !c.Detach && time.Now().Before(deadline) && tasks.Pause(ctx, pollInterval) {
			continue
		}
		for _, m := range primaries {
			c.reportMirror(m, all)
		}
		return
	}
}

// isCovered reports whether a standby with the machine's version could take over.
func isCovered(m api.Machine, all []api.Machine) bool {
	hasStandby := slices.ContainsFunc(all, func(standby api.Machine) bool {
		return slices.Contains(standby.Config.Standbys, m.ID) && standby.State.Asleep() && standby.Config.Release() == m.Config.Release()
	})
	return m.Volume.Mirroring.InSync && (hasStandby || !m.Config.CanFailOver())
}

func (c *change) reportMirror(m api.Machine, all []api.Machine) {
	id := m.Volume.ID
	mirroring := m.Volume.Mirroring
	switch {
	case mirroring.Problem != "":
		c.say("Warning: volume %s would not survive its host: %s", id, mirroring.Problem)
	case !isCovered(m, all):
		c.say("The mirror of volume %s is not ready yet: see `rouse status`", id)
	default:
		c.say("Volume %s has a mirror on %s, which is in sync", id, mirroring.Mirror.Node)
	}
	if mirroring.Mirror.ID != "" && mirroring.Witness.ID == "" {
		c.say("Warning: there is no third node to be its witness. If %s or %s is lost, the app stops until you run `rouse volumes promote`", m.Host, mirroring.Mirror.Node)
	}
}
