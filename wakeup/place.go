package wakeup

import (
	"context"
	"errors"
	"time"

	"rouse/internal/model/machine"
)

const (
	// PlacementTimeout covers fetching and unpacking a large image.
	PlacementTimeout = 15 * time.Minute
	// placementRetry is the pause after a placement that placed nothing.
	placementRetry = 500 * time.Millisecond
)

// placement is one call for a placement. All of an edge's requests share it, and it
// goes on when they have stopped waiting.
type placement struct {
	done chan struct{} // closed once the rest is set
	// refusal is nil if the region has gained a machine.
	refusal *Refusal
	retryAt time.Time
}

func (g *placement) underWay() bool {
	select {
	case <-g.done:
		return false
	default:
		return true
	}
}

// placementIn returns the placement that is under way or has just failed, or nil.
func (r *Route) placementIn(region *region, now time.Time) *placement {
	r.placementsMu.Lock()
	defer r.placementsMu.Unlock()
	return r.placementInLocked(region, now)
}

func (r *Route) placementInLocked(region *region, now time.Time) *placement {
	if g := r.placements[region.name]; g != nil && (g.underWay() || now.Before(g.retryAt)) {
		return g
	}
	return nil
}

// requestPlacement asks for a machine in a region, unless placementIn has an answer.
func (r *Route) requestPlacement(region *region, known int) *placement {
	r.placementsMu.Lock()
	defer r.placementsMu.Unlock()
	if g := r.placementInLocked(region, time.Now()); g != nil {
		return g
	}
	g := &placement{done: make(chan struct{})}
	if r.placements == nil {
		r.placements = map[string]*placement{}
	}
	r.placements[region.name] = g
	r.router.tasks.Go(func() {
		defer close(g.done)
		ctx, cancel := context.WithTimeout(r.router.ctx, PlacementTimeout)
		defer cancel()
		if err := r.router.opts.Cluster.Grow(ctx, r.app, region.name, known); err != nil {
			g.refusal = r.placementRefusal(region.name, err)
			g.retryAt = time.Now().Add(placementRetry)
		}
	})
	return g
}

// placementRefusal logs what visitors are not told, such as the hosts' names.
func (r *Route) placementRefusal(region string, err error) *Refusal {
	if errors.Is(err, machine.ErrPrecondition) {
		return Busy(r.app)
	}
	if r.router.ctx.Err() == nil {
		r.router.opts.Logger.Warn("a machine was not placed", "app", r.app, "region", region, "error", err)
	}
	if errors.Is(err, machine.ErrNoRoom) {
		return Refuse(CodeNoCapacity, "no host in %s has room for a machine of %s: see `rouse why %[2]s`", region, r.app)
	}
	return Refuse(CodeWakeFailed, "a machine of %s could not be placed in %s: the node's log has the cause", r.app, region)
}
