package wakeup

import (
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
)

const (
	// growTimeout covers fetching and unpacking a large image.
	growTimeout = 15 * time.Minute
	// growRetry is the pause after a placement that placed nothing.
	growRetry = 500 * time.Millisecond
)

// growth is one call for a placement. All of an edge's requests share it, and it
// goes on when they have stopped waiting.
type growth struct {
	done chan struct{} // closed once the rest is set
	// refusal is nil if the region has gained a machine.
	refusal *Refusal
	retryAt time.Time
}

func (g *growth) underWay() bool {
	select {
	case <-g.done:
		return false
	default:
		return true
	}
}

// growthIn returns the placement that is under way or has just failed, or nil.
func (r *Route) growthIn(region *region, now time.Time) *growth {
	r.growing.Lock()
	defer r.growing.Unlock()
	return r.growthInLocked(region, now)
}

func (r *Route) growthInLocked(region *region, now time.Time) *growth {
	if g := r.growths[region.name]; g != nil && (g.underWay() || now.Before(g.retryAt)) {
		return g
	}
	return nil
}

// grow asks for a machine in a region, unless growthIn has an answer.
func (r *Route) grow(region *region, known int) *growth {
	r.growing.Lock()
	defer r.growing.Unlock()
	if g := r.growthInLocked(region, time.Now()); g != nil {
		return g
	}
	g := &growth{done: make(chan struct{})}
	if r.growths == nil {
		r.growths = map[string]*growth{}
	}
	r.growths[region.name] = g
	r.router.tasks.Go(func() {
		defer close(g.done)
		ctx, cancel := context.WithTimeout(r.router.ctx, growTimeout)
		defer cancel()
		if err := r.router.opts.Cluster.Grow(ctx, r.app, region.name, known); err != nil {
			g.refusal = r.explainGrowth(region.name, err)
			g.retryAt = time.Now().Add(growRetry)
		}
	})
	return g
}

// explainGrowth logs what visitors are not told, such as the hosts' names.
func (r *Route) explainGrowth(region string, err error) *Refusal {
	if errors.Is(err, machine.ErrPrecondition) {
		return declined(r.app)
	}
	if r.router.ctx.Err() == nil {
		r.router.opts.Logger.Warn("a machine was not placed", "app", r.app, "region", region, "error", err)
	}
	if errors.Is(err, machine.ErrNoRoom) {
		return refuse(CodeNoCapacity, "no host in %s has room for a machine of %s: see `rouse why %[2]s`", region, r.app)
	}
	return refuse(CodeWakeFailed, "a machine of %s could not be placed in %s: the node's log has the cause", r.app, region)
}
