package standby

import (
	"context"
	"errors"
	"slices"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// retireDelay lets a host that has just come back hear the rest of the news.
const retireDelay = 2 * time.Second

// retireLocked ends a machine that its owner gave up while this host was away. It
// becomes its group's standby if there is none, and is otherwise destroyed.
func (w *Watcher) retireLocked(m cluster.Listing, machines []cluster.Listing) {
	w.opts.Gates.Bench(m.App, m.ID, true)
	p := w.stateLocked(m)
	p.promotion = (promotion{})
	if p.retiredAt == 0 {
		p.retiredAt = w.now()
	}
	if w.now()-p.retiredAt < retireDelay {
		return
	}
	w.startTaskLocked(m, p, func(ctx context.Context) error {
		return w.afterRequests(ctx, m, func() error {
			w.opts.Logger.Info("a machine was retired while its host was away, or a deploy has missed it", "app", m.App, "machine", m.ID)
			if config, wanted := w.standbyConfig(m, machines); wanted {
				update := machine.Update{Version: m.Version, Config: config, Secrets: m.Replacements(machines)[0].Secrets}
				if _, err := w.opts.Host.Update(ctx, m.ID, update); !errors.Is(err, machine.ErrNoRoom) {
					return err // otherwise the new config is not for this host
				}
			}
			return w.opts.Host.Destroy(ctx, m.ID, true)
		})
	})
}

// standbyConfig returns the config with which a retired machine would stand by for its
// heirs, and whether it should. Of several that come back, the oldest does.
func (w *Watcher) standbyConfig(m cluster.Listing, machines []cluster.Listing) (config machine.Config, wanted bool) {
	self, _ := w.opts.Cluster.Peer(w.opts.Name)
	heirs := m.Replacements(machines)
	if len(heirs) == 0 || heirs[0].Host == m.Host || m.OnDemand || self.Cordoned || m.Config.Group() == "" {
		return config, false
	}
	config = heirs[0].Config
	for _, heir := range heirs {
		if heir.Region == heirs[0].Region && heir.Host != m.Host {
			config.Standbys = append(config.Standbys, heir.ID)
		}
	}
	allowed := m.Region == heirs[0].Region || slices.Contains(config.Wake.Regions, m.Region) || m.Region == config.Env[machine.EnvPrimaryRegion]
	return config, allowed && config.WantsStandby() && !slices.ContainsFunc(machines, func(other cluster.Listing) bool {
		if other.Config.Group() != m.Config.Group() || other.OnDemand {
			return false
		}
		return !other.Retired && other.Config.IsStandby() || other.Retired && w.alive(other.Host) && machine.ByAge(other.Spec, m.Spec) < 0
	})
}
