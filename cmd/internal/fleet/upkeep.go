package fleet

// This file is what a host does for its volumes unasked: scheduled snapshots, their expiry, and the
// end of moves that were cut short.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const (
	upkeepInterval = 2 * time.Second
	// A failed snapshot is tried again after snapshotRetry, or after as long as it took if that is more.
	snapshotRetry  = time.Minute
	expiryInterval = time.Hour
)

// pauseAfterSearch lengthens the interval of a search through all apps, so that a node with thousands of them stays idle.
func pauseAfterSearch(interval time.Duration, apps int) time.Duration {
	return max(interval, time.Duration(apps)*time.Millisecond)
}

// StartUpkeep begins the host's work on its volumes, and on the apps that every host runs. The view should be as complete as it can be.
func (f *Fleet) StartUpkeep() {
	var ctx context.Context
	f.upkeep, ctx = tasks.NewGroup()
	f.upkeep.Go(func() {
		for tasks.Pause(ctx, upkeepInterval) {
			f.settleMoves(ctx)
		}
	})
	f.upkeep.Go(func() {
		var clocks map[string]*snapshotClock
		for tasks.Pause(ctx, upkeepInterval) {
			clocks = f.tendSnapshots(ctx, clocks)
		}
	})
	f.upkeep.Go(func() { f.keepEveryMachines(ctx) })
}

// StopUpkeep follows the host's Close, which ends whatever the upkeep is waiting for.
func (f *Fleet) StopUpkeep() {
	if f.upkeep != nil {
		f.upkeep.Close()
	}
}

// snapshotClock has the earliest times for a volume's next snapshot and expiry.
type snapshotClock struct{ retryAt, expiryAt time.Time }

// tendSnapshots works on one volume at a time, and returns the clocks of the volumes that still exist.
func (f *Fleet) tendSnapshots(ctx context.Context, earlier map[string]*snapshotClock) map[string]*snapshotClock {
	clocks := map[string]*snapshotClock{}
	for _, v := range f.Host.Volumes() {
		if !v.IsScheduled() && len(v.Snapshots.Places) == 0 || v.State != machine.Created || isMoving(v) || v.IsSecondary() {
			continue
		}
		clock := cmp.Or(earlier[v.ID], &snapshotClock{})
		clocks[v.ID] = clock
		if time.Now().After(clock.retryAt) && f.isSnapshotDue(v, time.Now()) {
			f.inBackground(ctx, v, "a scheduled snapshot", func(ctx context.Context, v machine.Volume) error { return f.takeScheduled(ctx, v, clock) })
		}
		if time.Now().After(clock.expiryAt) {
			f.inBackground(ctx, v, "the expiry of snapshots", func(ctx context.Context, v machine.Volume) error {
				clock.expiryAt = time.Now().Add(expiryInterval)
				return f.expireSnapshots(ctx, v, time.Now())
			})
		}
	}
	return clocks
}

// inBackground does some work on a volume as it is by then, unless the volume is busy or has gone.
func (f *Fleet) inBackground(ctx context.Context, v machine.Volume, work string, do func(context.Context, machine.Volume) error) {
	done, err := f.workOnVolume(v.ID, work)
	if err != nil {
		return
	}
	defer done()
	if v, _, err = f.volumeHere(v.App, v.ID); err != nil {
		return
	}
	working, cancel := context.WithTimeout(ctx, machine.CopyTimeout)
	defer cancel()
	if err := do(working, v); err != nil && !errors.Is(err, context.Canceled) {
		f.Logger.Warn("work on a volume failed, and will be retried", "app", v.App, "volume", v.ID, "work", work, "error", err)
	}
}

// isSnapshotDue is also true before its time, if the last snapshot is in a poor place and there is a better.
func (f *Fleet) isSnapshotDue(v machine.Volume, now time.Time) bool {
	last := v.Snapshots
	if !v.IsScheduled() {
		return false
	}
	if age := now.Sub(last.LastAt); age < 0 || age >= v.WithDefaults().Interval.Std() || last.Error != "" {
		return true
	}
	keeper, known := f.Peer(last.LastPlace)
	if last.LastPlace == machine.PlaceBucket || known && !keeper.Cordoned && keeper.Name != f.Self {
		return false
	}
	best := f.placesFor(v)[0]
	return best != last.LastPlace && (best != f.Self || !known)
}

func (f *Fleet) takeScheduled(ctx context.Context, v machine.Volume, clock *snapshotClock) error {
	began := time.Now()
	_, err := f.takeSnapshot(ctx, v.App, v.ID)
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	clock.retryAt = time.Now().Add(max(snapshotRetry, time.Since(began)))
	return errors.Join(err, f.Host.EditSnapshotHistory(v.ID, func(h *machine.SnapshotHistory) { h.Error = fmt.Sprintf("%.300s", err) }))
}

// expireSnapshots deletes the snapshots that are older than the volume's retention. The newest always
// stays, and so do all while that one cannot be found. If there is none, only what a failed one has left goes.
func (f *Fleet) expireSnapshots(ctx context.Context, v machine.Volume, now time.Time) (err error) {
	last := v.Snapshots
	if isMoving(v) {
		return nil
	}
	if err := f.Host.Mirrors().Confirm(ctx, v.ID, false); err != nil { // a successor may be taking snapshots
		return err
	}
	deletion := hostd.SnapshotDeletion{App: v.App, Series: v.SeriesID(), Keep: last.LastID}
	if last.LastID != "" {
		there, err := call(ctx, f, f.nodeOf(last.LastPlace), callListSnapshots, f.listSnapshotsHere, listRequest{v.App, v.SeriesID(), last.LastPlace})
		if !slices.ContainsFunc(there, func(s machine.Snapshot) bool { return s.ID == last.LastID && s.Error == "" }) {
			return err
		}
		deletion.Before = now.Add(-v.Retention())
	}
	var emptied []string
	for _, place := range last.Places {
		if _, known := f.Peer(f.nodeOf(place)); !known {
			continue // the host was removed, or no node has a bucket now
		}
		left, failed := f.deleteSnapshots(ctx, place, deletion)
		if failed == nil && left == 0 {
			emptied = append(emptied, place)
		}
		err = errors.Join(err, failed)
	}
	return errors.Join(err, f.Host.EditSnapshotHistory(v.ID, func(h *machine.SnapshotHistory) {
		h.Places = slices.DeleteFunc(h.Places, func(place string) bool { return slices.Contains(emptied, place) })
	}))
}
