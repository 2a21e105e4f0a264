package apiserver

import (
	"cmp"
	"net/http"
	"slices"

	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (s *Server) listReleases(r *http.Request) ([]cluster.Release, error) {
	app, err := s.Fleet.App(r.PathValue("app"))
	return s.Fleet.Releases(app.Name), err
}

func (s *Server) beginRelease(r *http.Request) (cluster.Release, error) {
	req, err := readJSON[api.ReleaseRequest](r)
	err = cmp.Or(s.awaitApp(r.Context(), r.PathValue("app")), err)
	if strategy := req.Rollout.Strategy; strategy != "" && !slices.Contains(cluster.Strategies, strategy) {
		err = cmp.Or(err, machine.Errorf(machine.ErrInvalid, "the strategy is not one of %q", cluster.Strategies))
	}
	err = cmp.Or(err, machine.CheckName("primary_region", cmp.Or(req.Region, "any")))
	for _, group := range req.Groups {
		err = cmp.Or(err, group.Config.Validate())
	}
	if err != nil || len(req.Groups) == 0 || len(req.Description) > maxDescription {
		return cluster.Release{}, cmp.Or(err, machine.Errorf(machine.ErrInvalid, "a release has a process group, and a description of %d bytes at most", maxDescription))
	}
	return s.Fleet.BeginRelease(r.Context(), r.PathValue("app"), cluster.Release{
		Description: req.Description, User: userOf(r), Image: req.Groups[0].Config.Image, Region: req.Region, Rollout: req.Rollout, Groups: req.Groups,
	})
}

func (s *Server) endRelease(r *http.Request) (cluster.Release, error) {
	req, err := readJSON[api.Outcome](r)
	if status := req.Status; err != nil || !slices.Contains([]cluster.ReleaseStatus{cluster.ReleaseComplete, cluster.ReleaseUnchecked, cluster.ReleaseFailed, cluster.ReleaseInterrupted}, status) {
		return cluster.Release{}, cmp.Or(err, machine.Errorf(machine.ErrInvalid, "status is %q: use complete, unchecked, failed or interrupted", status))
	}
	return s.Fleet.EndRelease(r.Context(), r.PathValue("app"), r.PathValue("id"), req.Status)
}
