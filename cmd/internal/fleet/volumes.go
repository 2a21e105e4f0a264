package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	callCreateVolume  = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/create-volume")
	callExtendVolume  = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/extend-volume")
	callDestroyVolume = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/destroy-volume")

	callSetSnapshotPolicy = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/set-snapshot-policy")
)

// CreateVolume makes an empty volume, on a host in its region that could run a machine with the config.
func (f *Fleet) CreateVolume(ctx context.Context, v machine.Volume, config machine.Config) (machine.Volume, error) {
	anyHost := func(string) string { return "" }
	return f.PlaceVolume(ctx, v, config, anyHost, func(host string) (machine.Volume, error) {
		return call(ctx, f, host, callCreateVolume, f.createVolumeHere, v)
	})
}

// PlaceVolume calls create for the hosts that could take a volume, until one has room. It prefers hosts
// with few of the app's volumes of that name, and passes over those to which objection has any.
func (f *Fleet) PlaceVolume(
	ctx context.Context, v machine.Volume, config machine.Config, objection func(host string) string, create func(host string) (machine.Volume, error),
) (machine.Volume, error) {
	namesakes := map[string]int{}
	for _, other := range f.Volumes(v.App) {
		if other.Name == v.Name {
			namesakes[other.Host]++
		}
	}
	bids := f.Market.Bids(ctx, v.Region, cluster.Order{App: v.App, Config: config, Launch: true, DiskGB: v.SizeGB})
	slices.SortStableFunc(bids, func(a, b cluster.Bid) int { return cmp.Compare(namesakes[a.Host], namesakes[b.Host]) })
	var lacks []string
	for _, bid := range bids {
		if rejection := cmp.Or(objection(bid.Host), bid.Rejection); rejection != "" {
			lacks = append(lacks, bid.Host+" "+rejection)
			continue
		}
		created, err := create(bid.Host)
		if !errors.Is(err, machine.ErrNoRoom) && !errors.Is(err, machine.ErrUnreachable) {
			f.Refresh(ctx, bid.Host)
			return created, err
		}
		lacks = append(lacks, bid.Host+": "+err.Error())
	}
	return v, machine.Errorf(machine.ErrNoRoom, "no host in %q can take a volume of %d GB: %s", v.Region, v.SizeGB, cmp.Or(strings.Join(lacks, "; "), "the region has none"))
}

func (f *Fleet) createVolumeHere(_ context.Context, v machine.Volume) (machine.Volume, error) {
	created, err := f.Host.CreateVolume(v.App, v.Name, v.SizeGB)
	if err != nil {
		return created, err
	}
	return f.Host.SetSnapshotPolicy(created.ID, v.SnapshotPolicy)
}

// SetSnapshotPolicy has a volume's host make the change to its policy that v has.
func (f *Fleet) SetSnapshotPolicy(ctx context.Context, v machine.Volume) (machine.Volume, error) {
	defer f.Refresh(ctx, v.Host)
	return call(ctx, f, v.Host, callSetSnapshotPolicy, f.setSnapshotPolicyHere, v)
}

func (f *Fleet) setSnapshotPolicyHere(_ context.Context, v machine.Volume) (machine.Volume, error) {
	return f.Host.SetSnapshotPolicy(v.ID, v.SnapshotPolicy)
}

// volumeHere returns one of an app's volumes on this host as it is now, and the id of its machine if it has one.
func (f *Fleet) volumeHere(app, id string) (_ machine.Volume, machineID string, _ error) {
	v, machineID, found := f.Host.Volume(id)
	if !found || v.App != app {
		return v, "", machine.Errorf(machine.ErrNotFound, "volume not found: %q", id)
	}
	return v, machineID, nil
}

// workOnVolume keeps other snapshots, expiries and moves off one of this host's volumes until done.
// That makes this host the only one to change the volume's snapshots.
func (f *Fleet) workOnVolume(id, work string) (done func(), err error) {
	if other, busy := f.busyVolumes.LoadOrStore(id, work); busy {
		return nil, machine.Errorf(machine.ErrPrecondition, "volume %s is busy with %s: try again when that has ended", id, other)
	}
	return func() { f.busyVolumes.Delete(id) }, nil
}

// DestroyVolume has a volume's host destroy it.
func (f *Fleet) DestroyVolume(ctx context.Context, v machine.Volume) (machine.Volume, error) {
	destroyed, err := call(ctx, f, v.Host, callDestroyVolume, f.destroyVolumeHere, v)
	if err == nil {
		f.Refresh(ctx, v.Host)
	}
	return destroyed, err
}

func (f *Fleet) destroyVolumeHere(_ context.Context, v machine.Volume) (machine.Volume, error) {
	return f.Host.DestroyVolume(v.App, v.ID)
}

// ExtendVolume has a volume's host give it the size in v.
func (f *Fleet) ExtendVolume(ctx context.Context, v machine.Volume) (machine.Volume, error) {
	defer f.Refresh(ctx, v.Host)
	return call(ctx, f, v.Host, callExtendVolume, f.extendVolumeHere, v)
}

func (f *Fleet) extendVolumeHere(ctx context.Context, v machine.Volume) (machine.Volume, error) {
	return f.Host.ExtendVolume(ctx, v.App, v.ID, v.SizeGB)
}

// awaitVolume is workOnVolume for a client, who waits a while for other work, such as a scheduled snapshot.
func (f *Fleet) awaitVolume(ctx context.Context, id, work string) (done func(), err error) {
	const patience, poll = 2 * time.Minute, 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if done, err = f.workOnVolume(id, work); err == nil || !tasks.Pause(ctx, poll) {
			return done, err
		}
	}
}
