package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// The first two calls go to a volume's host, which makes the others to the node that has the place.
const (
	callTakeSnapshot    = peer.Method[machine.Volume, machine.Snapshot]("/v1/fleet/take-snapshot")
	callDestroySnapshot = peer.Method[volumeSnapshot, struct{}]("/v1/fleet/destroy-snapshot")

	callSaveSnapshot    = peer.Method[volumeSnapshot, machine.Snapshot]("/v1/fleet/save-snapshot")
	callListSnapshots   = peer.Method[listRequest, []machine.Snapshot]("/v1/fleet/list-snapshots")
	callDeleteSnapshots = peer.Method[deleteRequest, int]("/v1/fleet/delete-snapshots")
)

// listTimeout bounds one place's list of an app's snapshots.
const listTimeout = time.Minute

func (f *Fleet) serveSnapshots() {
	callTakeSnapshot.Serve(f.Control, f.takeSnapshotHere)
	callDestroySnapshot.Serve(f.Control, f.destroySnapshotHere)
	callSaveSnapshot.Serve(f.Control, f.saveSnapshotHere)
	callListSnapshots.Serve(f.Control, f.listSnapshotsHere)
	callDeleteSnapshots.Serve(f.Control, f.deleteSnapshotsHere)
}

type volumeSnapshot struct {
	Volume   machine.Volume   `json:"volume"`
	Snapshot machine.Snapshot `json:"snapshot"`
}

// nodeOf returns the node that has a place. For the bucket that is the nearest with one, and may be "".
func (f *Fleet) nodeOf(place string) string {
	if place != machine.PlaceBucket {
		return place
	}
	if self, _ := f.Peer(f.Self); self.HasBucket {
		return f.Self
	}
	if nodes := f.Nearest(func(p cluster.Member) bool { return p.HasBucket }); len(nodes) > 0 {
		return nodes[0].Name
	}
	return ""
}

// placesFor returns where one of this host's volumes may have its next snapshot, best first: in the
// bucket, or else on another host in the region, or else here. A host that has the last needs only the changes.
func (f *Fleet) placesFor(v machine.Volume) (places []string) {
	if f.nodeOf(machine.PlaceBucket) == f.Self {
		return []string{machine.PlaceBucket}
	}
	suits := func(p cluster.Member) bool {
		return p.Host && p.CopiesVolumes && p.Region == v.Region && p.Name != f.Self && !p.Cordoned && !p.Leaving
	}
	for _, host := range f.byHash(v.SeriesID(), suits) {
		if host.Name == v.Snapshots.LastPlace {
			places = slices.Insert(places, 0, host.Name)
		} else {
			places = append(places, host.Name)
		}
	}
	if len(places) == 0 {
		return []string{f.Self}
	}
	return places
}

// TakeSnapshot returns once a volume's data, as it is now, is safe in its place.
func (f *Fleet) TakeSnapshot(ctx context.Context, v machine.Volume) (machine.Snapshot, error) {
	if err := f.checkCopies(v); err != nil {
		return machine.Snapshot{}, err
	}
	defer f.Refresh(ctx, v.Host)
	return call(ctx, f, v.Host, callTakeSnapshot, f.takeSnapshotHere, v)
}

func (f *Fleet) takeSnapshotHere(ctx context.Context, v machine.Volume) (machine.Snapshot, error) {
	done, err := f.awaitVolume(ctx, v.ID, "a snapshot")
	if err != nil {
		return machine.Snapshot{}, err
	}
	defer done()
	return f.takeSnapshot(ctx, v.App, v.ID)
}

func (f *Fleet) takeSnapshot(ctx context.Context, appName, id string) (saved machine.Snapshot, err error) {
	v, _, err := f.volumeHere(appName, id)
	if err != nil {
		return saved, err
	}
	if isMoving(v) {
		return saved, machine.Errorf(machine.ErrPrecondition, "volume %s is at the end of a move", id)
	}
	app, err := f.App(appName)
	if err != nil {
		return saved, err
	}
	about := machine.Snapshot{App: app.Name, AppID: app.ID, Series: v.SeriesID(), VolumeName: v.Name}
	err = f.Host.TrackVolume(ctx, v.App, id, func(ctx context.Context) (err error) {
		for _, about.Place = range f.placesFor(v) {
			saved, err = f.saveSnapshot(ctx, v, about)
			if !errors.Is(err, machine.ErrNoRoom) && !errors.Is(err, machine.ErrUnreachable) {
				break
			}
		}
		return err
	})
	return saved, err
}

// isMoving reports whether another host may be changing the volume's snapshots.
func isMoving(v machine.Volume) bool { return v.OnTrial || v.MovingTo.Host != "" }

// saveSnapshot first records the place, so that whatever reaches it will expire.
func (f *Fleet) saveSnapshot(ctx context.Context, v machine.Volume, about machine.Snapshot) (machine.Snapshot, error) {
	err := f.Host.EditSnapshotHistory(v.ID, func(h *machine.SnapshotHistory) {
		if !slices.Contains(h.Places, about.Place) {
			h.Places = append(h.Places, about.Place)
		}
	})
	if err != nil {
		return about, err
	}
	saved, err := call(ctx, f, f.nodeOf(about.Place), callSaveSnapshot, f.saveSnapshotHere, volumeSnapshot{v, about})
	if err != nil {
		return about, fmt.Errorf("it could not be stored %s: %w", machine.DescribePlace(about.Place), err)
	}
	return saved, f.Host.EditSnapshotHistory(v.ID, func(h *machine.SnapshotHistory) {
		setLast(h, saved)
		h.Error = ""
	})
}

func setLast(h *machine.SnapshotHistory, s machine.Snapshot) {
	h.LastID = s.ID
	h.LastAt = s.CreatedAt
	h.LastPlace = s.Place
}

func (f *Fleet) saveSnapshotHere(ctx context.Context, r volumeSnapshot) (machine.Snapshot, error) {
	kept, err := f.Host.SnapshotsIn(r.Snapshot.Place)
	if err != nil {
		return r.Snapshot, err
	}
	return kept.Save(ctx, r.Snapshot, f.Source(Origin{Node: r.Volume.Host, App: r.Volume.App, Volume: r.Volume.ID}))
}

type listRequest struct {
	App    string `json:"app"`
	Series string `json:"series,omitempty"`
	Place  string `json:"place"`
}

// Snapshots returns an app's snapshots of one series, or with "" of all, oldest first. It leaves out
// those on hosts that are down. With an error, it still returns those of the places that answered.
func (f *Fleet) Snapshots(ctx context.Context, app, series string) ([]machine.Snapshot, error) {
	var places []string
	for _, host := range f.Nearest(func(p cluster.Member) bool { return p.Host && p.CopiesVolumes }) {
		places = append(places, host.Name)
	}
	if f.nodeOf(machine.PlaceBucket) != "" {
		places = append(places, machine.PlaceBucket)
	}
	var mu sync.Mutex
	var all []machine.Snapshot
	errs := tasks.Each(places, func(place string) error {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		found, err := call(ctx, f, f.nodeOf(place), callListSnapshots, f.listSnapshotsHere, listRequest{app, series, place})
		if place != machine.PlaceBucket && (errors.Is(err, machine.ErrUnreachable) || errors.Is(err, machine.ErrNoAnswer)) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		all = append(all, found...)
		return err
	})
	slices.SortFunc(all, func(a, b machine.Snapshot) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return all, cmp.Or(errs...)
}

func (f *Fleet) listSnapshotsHere(ctx context.Context, r listRequest) ([]machine.Snapshot, error) {
	kept, err := f.Host.SnapshotsIn(r.Place)
	if err != nil {
		return nil, err
	}
	return kept.List(ctx, r.App, r.Series)
}

// DestroySnapshot deletes a snapshot. While its volume exists, that is for the volume's host to do.
func (f *Fleet) DestroySnapshot(ctx context.Context, s machine.Snapshot) error {
	for _, v := range machine.WithoutMirrors(f.Volumes(s.App)) {
		if v.SeriesID() == s.Series {
			defer f.Refresh(ctx, v.Host)
			_, err := call(ctx, f, v.Host, callDestroySnapshot, f.destroySnapshotHere, volumeSnapshot{v, s})
			return err
		}
	}
	_, err := f.deleteSnapshots(ctx, s.Place, hostd.SnapshotDeletion{App: s.App, Series: s.Series, ID: s.ID, Shared: s.Place == machine.PlaceBucket})
	return err
}

func (f *Fleet) destroySnapshotHere(ctx context.Context, r volumeSnapshot) (none struct{}, _ error) {
	s := r.Snapshot
	done, err := f.awaitVolume(ctx, r.Volume.ID, "the deletion of a snapshot")
	if err != nil {
		return none, err
	}
	defer done()
	v, _, err := f.volumeHere(s.App, r.Volume.ID)
	if err != nil {
		return none, err
	}
	if isMoving(v) {
		return none, machine.Errorf(machine.ErrPrecondition, "volume %s is at the end of a move", v.ID)
	}
	// The record goes first: one that names a deleted snapshot would let the last real one expire.
	if v.Snapshots.LastID == s.ID {
		if err := f.recordNewestBut(ctx, v, s.ID); err != nil {
			return none, err
		}
	}
	_, err = f.deleteSnapshots(ctx, s.Place, hostd.SnapshotDeletion{App: s.App, Series: s.Series, ID: s.ID})
	return none, err
}

// recordNewestBut records which of a volume's snapshots is the newest, once the given one has gone.
func (f *Fleet) recordNewestBut(ctx context.Context, v machine.Volume, id string) error {
	all, err := f.Snapshots(ctx, v.App, v.SeriesID())
	if err != nil {
		return err
	}
	var newest machine.Snapshot
	for _, s := range all {
		if s.ID != id && s.Error == "" {
			newest = s
		}
	}
	return f.Host.EditSnapshotHistory(v.ID, func(h *machine.SnapshotHistory) { setLast(h, newest) })
}

type deleteRequest struct {
	hostd.SnapshotDeletion
	Place string `json:"place"`
}

func (f *Fleet) deleteSnapshots(ctx context.Context, place string, d hostd.SnapshotDeletion) (left int, err error) {
	return call(ctx, f, f.nodeOf(place), callDeleteSnapshots, f.deleteSnapshotsHere, deleteRequest{d, place})
}

func (f *Fleet) deleteSnapshotsHere(ctx context.Context, r deleteRequest) (left int, err error) {
	kept, err := f.Host.SnapshotsIn(r.Place)
	if err != nil {
		return 0, err
	}
	return kept.Delete(ctx, r.SnapshotDeletion)
}
