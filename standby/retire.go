package standby

import (
	"context"
	"errors"
	"slices"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// retireDelay lets a host that has just come back receive the rest of the gossip before it acts.
const retireDelay = 2 * time.Second

// retireLocked ends a machine that was retired while this host was unreachable. The machine
// becomes its group's standby if there is none, and is otherwise destroyed.
func (w *Watcher) retireLocked(m cluster.Listing, machines []cluster.Listing) {
	w.opts.Gates.Bench(m.App, m.ID, true)
	p := w.stateLocked(m)
	p.promotion = promotion{}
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
				_, err := w.opts.Host.Update(ctx, m.ID, update)
				if !errors.Is(err, machine.ErrNoRoom) { // with ErrNoRoom, this host cannot run the new config
					return err
				}
			}
			return w.opts.Host.Destroy(ctx, m.ID, true)
		})
	})
}

// standbyConfig returns the config with which a retired machine would be the standby of its
// replacements, and whether it should be. Of several retired machines that return, the oldest is.
func (w *Watcher) standbyConfig(m cluster.Listing, machines []cluster.Listing) (config machine.Config, wanted bool) {
	self, _ := w.opts.Cluster.Peer(w.opts.Name)
	replacements := m.Replacements(machines)
	if len(replacements) == 0 || replacements[0].Host == m.Host || m.OnDemand || self.Cordoned || m.Config.Group() == "" {
		return config, false
	}
	config = replacements[0].Config
	for _, replacement := range replacements {
		if replacement.Region == replacements[0].Region && replacement.Host != m.Host {
			config.Standbys = append(config.Standbys, replacement.ID)
		}
	}
	allowed := m.Region == replacements[0].Region ||
		slices.Contains(config.Wake.Regions, m.Region) ||
		m.Region == config.Env[machine.EnvPrimaryRegion]
	hasPrecedence := func(other cluster.Listing) bool {
		if other.Config.Group() != m.Config.Group() || other.OnDemand {
			return false
		}
		if other.Retired {
			return w.alive(other.Host) && machine.ByAge(other.Spec, m.Spec) < 0
		}
		return other.Config.IsStandby()
	}
	return config, allowed && config.WantsStandby() && !slices.ContainsFunc(machines, hasPrecedence)
}
