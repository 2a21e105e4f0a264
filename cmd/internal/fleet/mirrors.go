package fleet

// This file is what a client asks of a mirrored volume. Its hosts do the rest among themselves.

import (
	"context"
	"slices"

	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const callPromote = peer.Method[promoteRequest, machine.Volume]("/v1/fleet/promote-volume")

type promoteRequest struct {
	Volume machine.Volume `json:"volume"`
	Force  bool           `json:"force,omitempty"`
}

// primaryOf returns the copy of a volume that is its primary, or v itself if the cluster has no other.
func (f *Fleet) primaryOf(v machine.Volume) machine.Volume {
	all := f.Volumes(v.App)
	primary := machine.LatestRoles(&v, all).Primary.ID
	if i := slices.IndexFunc(all, func(other machine.Volume) bool { return other.ID == primary }); i >= 0 {
		return all[i]
	}
	return v
}

// PromoteVolume makes a copy the primary: by a vote, or with force on its owner's word. It refuses while a
// sound primary is up, whose machine would be killed.
func (f *Fleet) PromoteVolume(ctx context.Context, v machine.Volume, force bool) (machine.Volume, error) {
	if !v.IsMirrored() {
		return v, machine.Errorf(machine.ErrPrecondition, "volume %s has no mirror: set copies = 2 in [mounts]", v.ID)
	}
	primary := f.primaryOf(v)
	if host, _ := f.Peer(primary.Host); primary.ID != v.ID && host.Alive && primary.Mirroring.Damage == "" {
		return v, machine.Errorf(machine.ErrPrecondition,
			"the primary %s is up on %s: to make the copies change places, run `rouse volumes move %[1]s`", primary.ID, primary.Host)
	}
	defer f.Refresh(ctx, v.Host)
	return call(ctx, f, v.Host, callPromote, f.promoteHere, promoteRequest{v, force})
}

func (f *Fleet) promoteHere(ctx context.Context, r promoteRequest) (machine.Volume, error) {
	promote := f.Host.Mirrors().TakeOver
	if r.Force {
		promote = f.Host.Mirrors().Force
	}
	if err := promote(ctx, r.Volume.ID); err != nil {
		return r.Volume, err
	}
	v, _, err := f.volumeHere(r.Volume.App, r.Volume.ID)
	return v, err
}

// moveCopy is moveHere for a mirrored volume. Its primary is on this host.
func (f *Fleet) moveCopy(ctx context.Context, primary machine.Volume, r moveRequest) (Moved, error) {
	if host, known := f.Peer(r.To); r.To != "" && (!known || !host.Host || host.Region != primary.Region || r.To == f.Self) {
		return Moved{}, machine.Errorf(machine.ErrInvalid,
			"a mirrored volume stays in its region, with its copies on two hosts, and %q is no host in %s other than %s", r.To, primary.Region, f.Self)
	}
	moved, err := f.Host.Mirrors().Move(ctx, primary.ID, r.Copy, r.To)
	f.Refresh(ctx, f.Self, moved.Primary.Node)
	return Moved{Volume: machine.Volume{ID: moved.Primary.ID, Host: moved.Primary.Node}, Pause: machine.Duration(moved.Pause)}, err
}
