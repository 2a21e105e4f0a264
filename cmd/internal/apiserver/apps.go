package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func (s *Server) showApp(app cluster.App) api.App {
	shown := api.App{
		ID: app.ID, Name: app.Name, Status: "pending", MachineCount: len(s.Fleet.Machines(app.Name)),
		VolumeCount: len(s.Fleet.Volumes(app.Name)), CreatedAt: app.CreatedAt.UnixMilli(), URL: s.AppURL(app.Name),
		Network: "default", Organization: api.Organization{Name: "personal", Slug: "personal"},
	}
	if shown.MachineCount > 0 {
		shown.Status = "deployed"
	}
	return shown
}

func (s *Server) listApps(r *http.Request) (api.AppList, error) {
	all := slices.DeleteFunc(s.Fleet.Apps(), func(app cluster.App) bool { return !covers(tokenOf(r), app.Name) })
	list := api.AppList{Total: len(all), Apps: []api.App{}}
	for _, app := range all {
		list.Apps = append(list.Apps, s.showApp(app))
	}
	return list, nil
}

func (s *Server) createApp(r *http.Request) (api.App, error) {
	req, err := readJSON[api.AppRequest](r)
	if err != nil {
		return api.App{}, err
	}
	name := cmp.Or(req.AppName, req.Name)
	if !covers(tokenOf(r), name) {
		return api.App{}, forbidden(tokenOf(r))
	}
	app, err := s.Fleet.CreateApp(r.Context(), name)
	return s.showApp(app), err
}

func (s *Server) getApp(r *http.Request) (api.App, error) {
	app, err := s.Fleet.App(r.PathValue("app"))
	return s.showApp(app), err
}

// deleteApp destroys the machines and volumes first, so that a crash leaves an app that can
// be deleted again.
func (s *Server) deleteApp(r *http.Request) (none, error) {
	ctx, cancel := outlasting(r, turnTimeout)
	defer cancel()
	app, err := s.Fleet.App(r.PathValue("app"))
	if err == nil {
		err = s.reachVolumesOf(app.Name)
	}
	if err == nil {
		err = s.destroyMachinesOf(ctx, app.Name)
	}
	if err == nil {
		err = s.destroyVolumesOf(ctx, app.Name)
	}
	if err == nil {
		err = s.deleteDomainsOf(ctx, app.Name)
	}
	if err == nil {
		err = s.Fleet.DeleteApp(ctx, app.Name)
	}
	return none{}, err
}

// destroyMachinesOf goes to every live host, and again while any had machines:
// the view may lag, and a request may place one meanwhile. It destroys nothing
// while a host with some is known to be down, since those would outlive the app.
func (s *Server) destroyMachinesOf(ctx context.Context, app string) error {
	const rounds = 5
	for range rounds {
		listed := hostsOf(s.Fleet.Machines(app))
		for _, host := range listed {
			if _, err := s.Fleet.Reach(host); err != nil {
				return fmt.Errorf("%s has machines on a host that is down: %w", app, err)
			}
		}
		var destroyed atomic.Int64
		err := errors.Join(tasks.Each(s.Fleet.Nearest(func(p cluster.Member) bool { return p.Host }), func(host cluster.Member) error {
			count, err := s.destroyMachinesOn(ctx, host.Name, app)
			if isListed := slices.Contains(listed, host.Name); isSilence(err) && !isListed {
				return nil
			} else if count > 0 || isListed {
				s.Fleet.Refresh(ctx, host.Name)
			}
			destroyed.Add(int64(count))
			return err
		})...)
		if err != nil || destroyed.Load() == 0 {
			return err
		}
	}
	return machine.Errorf(machine.ErrPrecondition, "machines of %s are being created as fast as they are destroyed", app)
}

func (s *Server) destroyMachinesOn(ctx context.Context, host, app string) (int, error) {
	if host == s.Fleet.Self {
		return s.destroyMachinesHere(ctx, app)
	}
	return askNode[int](ctx, s, host, http.MethodDelete, "/v1/apps/"+app+"/machines", nil)
}

func (s *Server) destroyMachinesHere(ctx context.Context, app string) (count int, err error) {
	machines := s.Fleet.Host.List(app)
	return len(machines), errors.Join(tasks.Each(machines, func(status machine.Status) error {
		if err := s.Fleet.Host.Destroy(ctx, status.ID, true); !errors.Is(err, machine.ErrNotFound) {
			return err
		}
		return nil
	})...)
}
