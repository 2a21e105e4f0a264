package supervisor

import (
	"context"
	"errors"
)

// snapshotAttempt is one call of the workload's Snapshot. The attempt continues if the node dies.
type snapshotAttempt struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error // valid once done is closed
}

func (a *snapshotAttempt) failed() bool {
	select {
	case <-a.done:
		return a.err != nil
	default:
		return false
	}
}

// beginSnapshotLocked returns the attempt that is in progress or has succeeded, or else begins a new attempt.
func (r *run) beginSnapshotLocked() *snapshotAttempt {
	if r.snapshot != nil && !r.snapshot.failed() {
		return r.snapshot
	}
	ctx, cancel := context.WithCancel(context.Background())
	attempt := &snapshotAttempt{cancel: cancel, done: make(chan struct{})}
	r.snapshot = attempt
	go func() {
		defer close(attempt.done)
		snapshotter, ok := r.workload.(Snapshotter)
		if !ok {
			attempt.err = errors.New("this kind of machine has no snapshots")
			return
		}
		attempt.err = snapshotter.Snapshot(ctx)
	}()
	return attempt
}

// cancelSnapshotLocked cancels the attempt in progress, if any, and waits for the attempt to end. It
// returns false if the snapshot succeeded even so.
func (r *run) cancelSnapshotLocked() (stillRunning bool) {
	if r.snapshot == nil {
		return true
	}
	r.snapshot.cancel()
	<-r.snapshot.done
	return r.snapshot.failed()
}
