package standby

import (
	"context"
	"errors"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (w *Watcher) postLocked(m cluster.Listing) *post {
	if w.posts[m.ID] == nil {
		// One that runs was on duty before a restart, and steps back in the usual way.
		w.posts[m.ID] = &post{duty: duty{on: m.Config.IsStandby() && running(m.State)}, started: m.Version}
	}
	return w.posts[m.ID]
}

// dropPostLocked forgets a machine that has gone, or is no longer a standby or retired.
func (w *Watcher) dropPostLocked(m cluster.Listing) {
	if p := w.posts[m.ID]; p != nil {
		delete(w.posts, m.ID)
		p.cancelTask()
		w.opts.Gates.Bench(m.App, m.ID, m.Config.IsStandby())
	}
}

func running(state machine.State) bool {
	return state == machine.Started || state == machine.Starting || state == machine.Restarting
}

// reviewLocked acts on what is known of an app's machines here.
func (w *Watcher) reviewLocked(app string, requested bool) {
	machines := w.apps[app]
	for _, m := range machines {
		if m.Host != w.opts.Name || w.ctx.Err() != nil {
			continue
		}
		switch {
		case m.Superseded(machines, w.alive):
			w.retireLocked(m, machines)
		case m.Config.IsStandby():
			w.reviewStandbyLocked(m, machines, requested)
		default:
			w.dropPostLocked(m)
		}
	}
}

func (w *Watcher) reviewStandbyLocked(m cluster.Listing, machines []cluster.Listing, requested bool) {
	var primaries []primary
	p := w.postLocked(m)
	now := w.now()
	mustRun := false
	p.retiredAt = 0
	for _, other := range watchedBy(m, machines) {
		seen := primary{host: w.hosts[other.Host], mustRun: w.mustRun(other, machines), unfit: unfit(other)}
		if now-seen.host.at > maxGap {
			seen.host = history{}
		}
		primaries = append(primaries, seen)
		mustRun = mustRun || seen.mustRun && seen.host.direct != cluster.NotTried && !seen.host.reached()
	}
	if len(primaries) == 0 && len(m.Replacements(machines)) > 0 {
		// Its machines have made way for others, and a deploy is about to say so.
		primaries = []primary{{host: history{sighting: sighting{direct: cluster.Reached, alive: true}}}}
	}
	before := p.duty
	p.duty = decide(before, primaries, requested, now)
	if p.on != before.on {
		p.cancelTask()
		p.started = ""
		w.opts.Logger.Warn(map[bool]string{true: "a standby takes over", false: "a standby steps back"}[p.on], "app", m.App, "machine", m.ID)
	}
	w.opts.Gates.Bench(m.App, m.ID, !p.on)
	switch {
	case p.on && mustRun && p.started != m.Version: // once: a job that then ends stays ended
		w.runLocked(m, p, func(ctx context.Context) error {
			err := w.opts.Host.Start(ctx, m.ID)
			w.mu.Lock()
			if err == nil || errors.Is(err, machine.ErrLaunch) {
				p.started = m.Version
			}
			w.mu.Unlock()
			return err
		})
	case !p.on && (running(m.State) || m.State == machine.Suspended):
		w.runLocked(m, p, func(ctx context.Context) error {
			return w.afterRequests(ctx, m, func() error { return w.opts.Host.Stop(ctx, m.ID, machine.Stop{}) })
		})
	}
}

func unfit(m cluster.Listing) bool {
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
