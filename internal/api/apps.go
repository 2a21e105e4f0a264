package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"rouse/internal/apps"
	"rouse/internal/machine"
)

func (s *Server) showApp(app apps.App) App {
	shown := App{
		ID: app.ID, Name: app.Name, Status: "pending", MachineCount: len(s.Host.List(app.Name)),
		CreatedAt: app.CreatedAt.UnixMilli(), URL: s.AppURL(app.Name),
	}
	if shown.MachineCount > 0 {
		shown.Status = "deployed"
	}
	return shown
}

func (s *Server) listApps(*http.Request) (AppList, error) {
	all, err := s.Apps.List()
	list := AppList{Total: len(all), Apps: []App{}}
	for _, app := range all {
		list.Apps = append(list.Apps, s.showApp(app))
	}
	return list, err
}

func (s *Server) createApp(r *http.Request) (App, error) {
	req, err := readJSON[AppRequest](r)
	if err != nil {
		return App{}, err
	}
	app, err := s.Apps.Create(cmp.Or(req.AppName, req.Name))
	return s.showApp(app), err
}

func (s *Server) getApp(r *http.Request) (App, error) {
	app, err := s.Apps.Get(r.PathValue("app"))
	return s.showApp(app), err
}

// deleteApp destroys the machines first, so that a crash leaves an app that can
// be deleted again. It then looks once more for one created meanwhile.
func (s *Server) deleteApp(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("app")
	_, err := s.Apps.Get(name)
	if err == nil {
		err = s.destroyMachinesOf(r.Context(), name)
	}
	if err == nil {
		err = cmp.Or(s.Apps.Delete(name), s.destroyMachinesOf(r.Context(), name))
	}
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	w.WriteHeader(http.StatusAccepted)
}

func (s *Server) destroyMachinesOf(ctx context.Context, app string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), turnTimeout)
	defer cancel()
	for _, status := range s.Host.List(app) {
		if err := s.Host.Destroy(ctx, status.ID, true); err != nil && !errors.Is(err, machine.ErrNotFound) {
			return err
		}
	}
	return nil
}

func (s *Server) addBundle(r *http.Request) (Bundle, error) {
	ref, err := s.Host.AddBundle(r.Context(), r.Body)
	return Bundle{Image: ref}, err
}
