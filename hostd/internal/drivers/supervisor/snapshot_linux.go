package supervisor

import (
	"context"
	"errors"
)

// parking is one try at parking the workload. It goes on if the daemon dies.
type parking struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error // valid once done is closed
}

// parkLocked begins a try, or joins the one under way.
func (r *run) parkLocked() *parking {
	if p := r.parking; p != nil && (!p.over() || p.err == nil) {
		return p
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &parking{cancel: cancel, done: make(chan struct{}), err: errors.New("this kind of machine has no snapshots")}
	r.parking = p
	go func() {
		defer close(p.done)
		if parker, can := r.workload.(Parker); can {
			p.err = parker.Park(ctx)
		}
	}()
	return p
}

func (p *parking) over() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// stayLocked cancels any parking, and reports whether that was in time.
func (r *run) stayLocked() bool {
	if r.parking == nil {
		return true
	}
	r.parking.cancel()
	<-r.parking.done
	return r.parking.err != nil
}
