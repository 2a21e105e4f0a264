package apiserver

import (
	"cmp"
	"net/http"
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// visibleSnapshots returns the snapshots of a series, or with "" of all, that a request may see. With an error it
// may still return some. Those of an earlier app of the same name, as from another cluster, are only for admins.
func (s *Server) visibleSnapshots(r *http.Request, series string) ([]machine.Snapshot, error) {
	name := r.PathValue("app")
	admin := tokenOf(r).Scope == cluster.ScopeAdmin
	app, missing := s.Fleet.App(name)
	if missing != nil && (!admin || machine.CheckName("", name) != nil) {
		return nil, missing
	}
	volumes := s.Fleet.Volumes(name)
	all, err := s.Fleet.Snapshots(r.Context(), name, series)
	if len(all) == 0 {
		return []machine.Snapshot{}, cmp.Or(err, missing)
	}
	return slices.DeleteFunc(all, func(snapshot machine.Snapshot) bool {
		hasVolume := slices.ContainsFunc(volumes, func(v machine.Volume) bool { return v.SeriesID() == snapshot.Series })
		return !admin && !hasVolume && snapshot.AppID != app.ID
	}), err
}

func (s *Server) listSnapshots(r *http.Request) ([]machine.Snapshot, error) {
	return s.visibleSnapshots(r, "")
}

// listSnapshotsOfVolume also answers for a volume that is gone, if it has left any.
func (s *Server) listSnapshotsOfVolume(r *http.Request) ([]machine.Snapshot, error) {
	id := r.PathValue("id")
	v, missing := s.awaitVolume(r.Context(), r.PathValue("app"), id)
	snapshots, err := s.visibleSnapshots(r, cmp.Or(v.SeriesID(), id))
	if err == nil && len(snapshots) == 0 {
		return snapshots, missing
	}
	return snapshots, err
}

func (s *Server) findSnapshot(r *http.Request, id string) (machine.Snapshot, error) {
	snapshots, err := s.visibleSnapshots(r, "")
	if i := slices.IndexFunc(snapshots, func(snapshot machine.Snapshot) bool { return snapshot.ID == id }); i >= 0 {
		return snapshots[i], nil
	}
	return machine.Snapshot{}, cmp.Or(err, machine.Errorf(machine.ErrNotFound, "snapshot %q is neither in the bucket nor on a host that is up", id))
}

func (s *Server) takeSnapshot(r *http.Request) (machine.Snapshot, error) {
	ctx, cancel := detached(r, machine.CopyTimeout)
	defer cancel()
	v, err := s.awaitVolume(ctx, r.PathValue("app"), r.PathValue("id"))
	if err != nil {
		return machine.Snapshot{}, err
	}
	return s.Fleet.TakeSnapshot(ctx, v)
}

func (s *Server) destroySnapshot(r *http.Request) (machine.Snapshot, error) {
	ctx, cancel := detached(r, createTimeout)
	defer cancel()
	snapshot, err := s.findSnapshot(r, r.PathValue("id"))
	if err != nil {
		return snapshot, err
	}
	return snapshot, s.Fleet.DestroySnapshot(ctx, snapshot)
}
