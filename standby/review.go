package standby

import (
	"context"
	"errors"
	"slices"
	"time"

	"rouse/internal/machine"
)

const (
	// drainTimeout is how long a machine that is relieved may finish its requests.
	drainTimeout = 5 * time.Minute
	taskTimeout  = 30 * time.Minute
	taskRetry    = time.Second
)

func (w *Watcher) postLocked(m machine.Listing) *post {
	if w.posts[m.ID] == nil {
		// One that runs was on duty before a restart, and steps back in the usual way.
		w.posts[m.ID] = &post{duty: duty{on: m.Config.IsStandby() && running(m.State)}, started: m.Version}
	}
	return w.posts[m.ID]
}

// dropPostLocked forgets a machine that has gone, or is no longer a standby or replaced.
func (w *Watcher) dropPostLocked(m machine.Listing) {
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
		if m.Host != w.opts.Name {
			continue
		}
		if successor := machine.Successor(m.Spec, machines, w.alive); successor != nil {
			w.retireLocked(m, successor, machines)
		} else if m.Config.IsStandby() {
			w.reviewStandbyLocked(m, machines, requested)
		} else {
			w.dropPostLocked(m)
		}
	}
}

func (w *Watcher) reviewStandbyLocked(m machine.Listing, machines []machine.Listing, requested bool) {
	var primaries []primary
	p, now, mustRun := w.postLocked(m), w.now(), false
	for _, other := range watchedBy(m, machines) {
		seen := primary{host: w.hosts[other.Host], mustRun: w.mustRun(other, machines), ailing: other.Ailing}
		if now-seen.host.at > maxGap {
			seen.host = history{}
		}
		primaries = append(primaries, seen)
		mustRun = mustRun || seen.mustRun && seen.host.direct != machine.NotTried && !seen.host.reached()
	}
	before := p.duty
	if p.duty = decide(before, primaries, requested, now); p.on != before.on {
		p.cancelTask()
		p.started = ""
		w.opts.Logger.Warn(map[bool]string{true: "a standby takes over", false: "a standby steps back"}[p.on], "app", m.App, "machine", m.ID)
	}
	w.opts.Gates.Bench(m.App, m.ID, !p.on)
	switch {
	case p.on && mustRun && p.started != m.Version: // once: a job that then ends stays ended
		w.runLocked(m, p, func(ctx context.Context) error {
			err := w.opts.Host.Start(ctx, m.ID)
			if w.mu.Lock(); err == nil || errors.Is(err, machine.ErrLaunch) {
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

// mustRun reports whether a machine was running, and its owner wants it to be
// whether or not requests come.
func (w *Watcher) mustRun(m machine.Listing, machines []machine.Listing) bool {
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

// retireLocked ends a machine that a deploy replaced while its host was away. It
// becomes its successor's standby if that has none, and is otherwise destroyed.
func (w *Watcher) retireLocked(m machine.Listing, successor *machine.Listing, machines []machine.Listing) {
	w.opts.Gates.Bench(m.App, m.ID, true)
	p := w.postLocked(m)
	p.duty = duty{}
	w.runLocked(m, p, func(ctx context.Context) error {
		return w.afterRequests(ctx, m, func() error {
			w.opts.Logger.Info("a machine was replaced while its host was away", "app", m.App, "machine", m.ID, "by", successor.ID)
			if !w.shouldStandBy(m, successor, machines) {
				return w.opts.Host.Destroy(ctx, m.ID, true)
			}
			config := successor.Config.Plain()
			config.Standbys = []string{successor.ID}
			_, err := w.opts.Host.Update(ctx, m.ID, m.Version, config, false)
			if errors.Is(err, machine.ErrNoRoom) { // the new config is not for this host
				return w.opts.Host.Destroy(ctx, m.ID, true)
			}
			return err
		})
	})
}

func (w *Watcher) shouldStandBy(m machine.Listing, successor *machine.Listing, machines []machine.Listing) bool {
	self, _ := w.opts.Cluster.Peer(w.opts.Name)
	if m.OnDemand || self.Cordoned || successor.Host == m.Host || !successor.Config.WantsStandby() || successor.Config.IsStandby() {
		return false
	}
	// Of several that come back, the first in the successor's list does.
	rank := func(other machine.Listing) int { return slices.Index(successor.Config.Replaces, other.Version) }
	return !slices.ContainsFunc(machines, func(other machine.Listing) bool {
		if rank(other) < 0 {
			return slices.Contains(other.Config.Standbys, successor.ID)
		}
		return rank(other) < rank(m) && !other.OnDemand && w.alive(other.Host)
	})
}

// afterRequests calls act once a benched machine has finished its requests.
func (w *Watcher) afterRequests(ctx context.Context, m machine.Listing, act func() error) error {
	draining, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	if w.opts.Gates.Drain(draining, m.App, m.ID); ctx.Err() != nil {
		return ctx.Err()
	}
	return act()
}

// runLocked runs a machine's task in the background, unless it has one. A later
// review tries again if the task fails.
func (w *Watcher) runLocked(m machine.Listing, p *post, task func(context.Context) error) {
	if p.task != nil || w.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(w.ctx, taskTimeout)
	p.task = cancel
	w.work.Go(func() {
		defer cancel()
		if err := task(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, machine.ErrNotFound) {
			w.opts.Logger.Error("standby duty failed, and will be retried", "app", m.App, "machine", m.ID, "error", err)
		}
		select { // which also lets the view show what was done
		case <-time.After(taskRetry):
		case <-ctx.Done():
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		p.task = nil
	})
}

func (p *post) cancelTask() {
	if p.task != nil {
		p.task()
	}
}
