package routing

import (
	"context"
	"errors"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
	"rouse/wakeup/internal/market"
)

// placementRetry is the pause after a placement that placed nothing.
const placementRetry = 500 * time.Millisecond

// Request describes a request for the trace of a wake. It is asked only when a wake or a placement
// begins, and only on the goroutine of its Search, so other requests pay nothing for a description.
type Request interface {
	WakeCause() *machine.WakeCause
}

// described is a Request that has been asked already, and so may outlive its Search.
type described struct{ cause *machine.WakeCause }

func (d described) WakeCause() *machine.WakeCause { return d.cause }

func describe(request Request) described {
	if request == nil {
		return described{}
	}
	return described{request.WakeCause()}
}

// placement is one call for a new machine in a region. All of an edge's requests for the
// app share the call, and it goes on when they have stopped waiting.
type placement struct {
	done chan struct{} // closed once the rest is set
	// refusal is nil if the region has gained a machine.
	refusal *admission.Refusal
	retryAt time.Time
}

func (p *placement) underWay() bool { return !tasks.Over(p.done) }

// placementIn returns the placement that is under way or has just failed, or nil.
func (r *Route) placementIn(region *region, now time.Time) *placement {
	r.placementsMu.Lock()
	defer r.placementsMu.Unlock()
	return r.placementInLocked(region, now)
}

func (r *Route) placementInLocked(region *region, now time.Time) *placement {
	if p := r.placements[region.name]; p != nil && (p.underWay() || now.Before(p.retryAt)) {
		return p
	}
	return nil
}

// requestPlacement asks for a machine in a region where the edge knows of so many. If a
// placement there is under way or has just failed, it returns that instead.
func (r *Route) requestPlacement(region *region, known int, request Request) *placement {
	r.placementsMu.Lock()
	defer r.placementsMu.Unlock()
	if p := r.placementInLocked(region, time.Now()); p != nil {
		return p
	}
	p := &placement{done: make(chan struct{})}
	if r.placements == nil {
		r.placements = map[string]*placement{}
	}
	r.placements[region.name] = p
	cause := describe(request).cause
	r.router.tasks.Go(func() {
		defer close(p.done)
		ctx, cancel := context.WithTimeout(r.router.ctx, market.PlacementTimeout)
		defer cancel()
		if err := r.grow(ctx, region.name, known, cause); err != nil {
			p.refusal = r.placementRefusal(region.name, err)
			p.retryAt = time.Now().Add(placementRetry)
		}
	})
	return p
}

func (r *Route) grow(ctx context.Context, region string, known int, cause *machine.WakeCause) error {
	if tracing, ok := r.router.opts.Cluster.(TracingCluster); ok {
		return tracing.GrowFor(ctx, r.app, region, known, cause)
	}
	return r.router.opts.Cluster.Grow(ctx, r.app, region, known)
}

// placementRefusal words a failed placement for visitors. It logs what they are not told,
// such as the hosts' names.
func (r *Route) placementRefusal(region string, err error) *admission.Refusal {
	if errors.Is(err, machine.ErrPrecondition) {
		return admission.Busy(r.app)
	}
	if r.router.ctx.Err() == nil {
		r.router.opts.Logger.Warn("a machine was not placed", "app", r.app, "region", region, "error", err)
	}
	if errors.Is(err, machine.ErrNoRoom) {
		return admission.Refuse(admission.CodeNoCapacity,
			"no host in %s has room for a machine of %s: see `rouse why %[2]s`", region, r.app)
	}
	return admission.Refuse(admission.CodeWakeFailed,
		"a machine of %s could not be placed in %s: the node's log has the cause", r.app, region)
}
