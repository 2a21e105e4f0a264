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
	// drainTimeout is how long a demoted or retired machine may take to finish its requests.
	drainTimeout   = 5 * time.Minute
	taskTimeout    = 30 * time.Minute
	taskRetryDelay = time.Second
)

// afterRequests calls act once a machine that is excluded from routing has finished its requests.
func (w *Watcher) afterRequests(ctx context.Context, m cluster.Listing, act func() error) error {
	draining, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	w.opts.Gates.Drain(draining, m.App, m.ID)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return act()
}

// startTaskLocked runs a task for a machine in the background, unless one is under way. If the
// task fails, a later tick starts it again.
func (w *Watcher) startTaskLocked(m cluster.Listing, p *machineState, task func(context.Context) error) {
	if p.cancel != nil || w.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(w.ctx, taskTimeout)
	p.cancel = cancel
	w.tasks.Go(func() {
		defer cancel()
		if err := task(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, machine.ErrNotFound) {
			w.opts.Logger.Error("an operation on a standby or a retired machine failed, and will be retried", "app", m.App, "machine", m.ID, "error", err)
		}
		tasks.Pause(ctx, taskRetryDelay) // also after a success, so that the view shows it before the next task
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
