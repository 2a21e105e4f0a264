package supervisor

import (
	"context"
	"errors"
)

// snapshotAttempt is one try at parking the workload. It goes on if the daemon dies.
type snapshotAttempt struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error // valid once done is closed
}

// beginSnapshotLocked begins a try, or joins the one under way.
func (r *run) beginSnapshotLocked() *snapshotAttempt {
	if p := r.snapshot; p != nil && (!p.finished() || p.err == nil) {
		return p
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &snapshotAttempt{cancel: cancel, done: make(chan struct{}), err: errors.New("this kind of machine has no snapshots")}
	r.snapshot = p
	go func() {
		defer close(p.done)
		if parker, can := r.workload.(Snapshotter); can {
			p.err = parker.Snapshot(ctx)
		}
	}()
	return p
}

func (p *snapshotAttempt) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// cancelSnapshotLocked cancels any parking, and reports whether that was in time.
func (r *run) cancelSnapshotLocked() bool {
	if r.snapshot == nil {
		return true
	}
	r.snapshot.cancel()
	<-r.snapshot.done
	return r.snapshot.err != nil
}
