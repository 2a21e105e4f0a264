package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	callCreateVolume  = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/create-volume")
	callExtendVolume  = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/extend-volume")
	callDestroyVolume = peer.Method[machine.Volume, machine.Volume]("/v1/fleet/destroy-volume")
)

// CreateVolume puts a volume on a host in its region that could run a machine with the
// config. It prefers hosts with few of the app's volumes of that name.
func (f *Fleet) CreateVolume(ctx context.Context, v machine.Volume, config machine.Config) (machine.Volume, error) {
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
		if bid.Rejection != "" {
			lacks = append(lacks, bid.Host+" "+bid.Rejection)
			continue
		}
		created, err := call(ctx, f, bid.Host, callCreateVolume, f.createVolumeHere, v)
		if !errors.Is(err, machine.ErrNoRoom) && !errors.Is(err, machine.ErrUnreachable) {
			f.Refresh(ctx, bid.Host)
			return created, err
		}
		lacks = append(lacks, bid.Host+": "+err.Error())
	}
	return v, machine.Errorf(machine.ErrNoRoom, "no host in %q can take a volume of %d GB: %s", v.Region, v.SizeGB, cmp.Or(strings.Join(lacks, "; "), "the region has none"))
}

func (f *Fleet) createVolumeHere(_ context.Context, v machine.Volume) (machine.Volume, error) {
	return f.Host.CreateVolume(v.App, v.Name, v.SizeGB)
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
