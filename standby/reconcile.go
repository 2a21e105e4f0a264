package standby

import (
	"context"
	"errors"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (w *Watcher) stateLocked(m cluster.Listing) *machineState {
	if w.states[m.ID] == nil {
		// One that runs was on duty before a restart, and steps back in the usual way.
		w.states[m.ID] = &machineState{promotion: promotion{promoted: m.Config.IsStandby() && running(m.State)}, startedVersion: m.Version}
	}
	return w.states[m.ID]
}

// forgetLocked forgets a machine that has gone, or is no longer a standby or retired.
func (w *Watcher) forgetLocked(m cluster.Listing) {
	if p := w.states[m.ID]; p != nil {
		delete(w.states, m.ID)
		p.cancelTask()
		w.opts.Gates.Bench(m.App, m.ID, m.Config.IsStandby())
	}
}

func running(state machine.State) bool {
	return state == machine.Started || state == machine.Starting || state == machine.Restarting
}

// reconcileLocked acts on what is known of an app's machines here.
func (w *Watcher) reconcileLocked(app string, requested bool) {
	machines := w.apps[app]
	for _, m := range machines {
		if m.Host != w.opts.Name || w.ctx.Err() != nil {
			continue
		}
		switch {
		case m.Superseded(machines, w.alive):
			w.retireLocked(m, machines)
		case m.Config.IsStandby():
			w.reconcileStandbyLocked(m, machines, requested)
		default:
			w.forgetLocked(m)
		}
	}
}

func (w *Watcher) reconcileStandbyLocked(m cluster.Listing, machines []cluster.Listing, requested bool) {
	var primaries []primary
	p := w.stateLocked(m)
	now := w.now()
	mustRun := false
	p.retiredAt = 0
	for _, other := range primariesOf(m, machines) {
		seen := primary{host: w.hosts[other.Host], mustRun: w.mustRun(other, machines), cannotServe: cannotServe(other)}
		if now-seen.host.observedAt > maxObservationGap {
			seen.host = hostHistory{}
		}
		primaries = append(primaries, seen)
		mustRun = mustRun || seen.mustRun && seen.host.direct != cluster.NotTried && !seen.host.reached()
	}
	if len(primaries) == 0 && len(m.Replacements(machines)) > 0 {
		// Its machines have made way for others, and a deploy is about to say so.
		primaries = []primary{{host: hostHistory{observation: observation{direct: cluster.Reached, alive: true}}}}
	}
	before := p.promotion
	p.promotion = decide(before, primaries, requested, now)
	if p.promoted != before.promoted {
		p.cancelTask()
		p.startedVersion = ""
		w.opts.Logger.Warn(map[bool]string{true: "a standby takes over", false: "a standby steps back"}[p.promoted], "app", m.App, "machine", m.ID)
	}
	w.opts.Gates.Bench(m.App, m.ID, !p.promoted)
	switch {
	case p.promoted && mustRun && p.startedVersion != m.Version: // once: a job that then ends stays ended
		w.startTaskLocked(m, p, func(ctx context.Context) error {
			err := w.opts.Host.Start(ctx, m.ID)
			w.mu.Lock()
			if err == nil || errors.Is(err, machine.ErrLaunch) {
				p.startedVersion = m.Version
			}
			w.mu.Unlock()
			return err
		})
	case !p.promoted && (running(m.State) || m.State == machine.Suspended):
		w.startTaskLocked(m, p, func(ctx context.Context) error {
			return w.afterRequests(ctx, m, func() error { return w.opts.Host.Stop(ctx, m.ID, machine.Stop{}) })
		})
	}
}

func cannotServe(m cluster.Listing) bool {
	service := m.Config.Service()
	return m.Unhealthy || service != nil && !m.Ready && (!m.State.Asleep() || !service.Autostarts())
}

// mustRun reports whether a machine was running, and its owner wants it to be
// whether or not requests come.
func (w *Watcher) mustRun(m cluster.Listing, machines []cluster.Listing) bool {
	service := m.Config.Service()
	if !running(m.State) || service == nil || service.Autostop == machine.AutostopOff {
		return running(m.State)
	}
	others := 0
	for _, other := range machines {
		if other.Ready && other.Region == m.Region && other.Config.Service() != nil && !other.Config.IsStandby() && w.alive(other.Host) {
			others++
		}
	}
	return others < service.MinMachinesRunning
}
