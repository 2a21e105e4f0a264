package standby

import (
	"context"
	"errors"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	// drainTimeout is how long a machine that is relieved may finish its requests.
	drainTimeout   = 5 * time.Minute
	taskTimeout    = 30 * time.Minute
	taskRetryDelay = time.Second
)

// afterRequests calls act once a benched machine has finished its requests.
func (w *Watcher) afterRequests(ctx context.Context, m cluster.Listing, act func() error) error {
	draining, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	w.opts.Gates.Drain(draining, m.App, m.ID)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return act()
}

// startTaskLocked runs a machine's task in the background, unless it has one. A later
// review tries again if the task fails.
func (w *Watcher) startTaskLocked(m cluster.Listing, p *machineState, task func(context.Context) error) {
	if p.cancel != nil || w.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(w.ctx, taskTimeout)
	p.cancel = cancel
	w.tasks.Go(func() {
		defer cancel()
		if err := task(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, machine.ErrNotFound) {
			w.opts.Logger.Error("standby duty failed, and will be retried", "app", m.App, "machine", m.ID, "error", err)
		}
		tasks.Pause(ctx, taskRetryDelay) // which also lets the view show what was done
		w.mu.Lock()
		defer w.mu.Unlock()
		p.cancel = nil
	})
}

func (p *machineState) cancelTask() {
	if p.cancel != nil {
		p.cancel()
	}
}
