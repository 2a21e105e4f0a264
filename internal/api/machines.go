package api

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"rouse/internal/machine"
)

const (
	inlineEvents  = 5
	defaultEvents = 20
	drainTimeout  = 5 * time.Minute
	maxEvents     = 50
)

func errNoMachine(id string) error {
	return machine.Errorf(machine.ErrNotFound, "machine not found: %q", id)
}

// findMachine returns the machine in the path, if it is the app's.
func (s *Server) findMachine(r *http.Request) (machine.Status, error) {
	status, err := s.Fleet.Host.Get(r.PathValue("id"))
	if err == nil && status.App != r.PathValue("app") {
		err = errNoMachine(status.ID)
	}
	return status, err
}

// onMachine makes a handler of a function that acts on the machine in the path.
func onMachine[T any](s *Server, handle func(*http.Request, machine.Status) (T, error)) http.Handler {
	return answer(s, http.StatusOK, func(r *http.Request) (value T, err error) {
		status, err := s.findMachine(r)
		if err != nil {
			return value, err
		}
		ctx, cancel := context.WithTimeout(r.Context(), turnTimeout)
		defer cancel()
		if r.Method != http.MethodGet {
			defer s.Fleet.Refresh(ctx, s.Fleet.Self)
		}
		return handle(r.WithContext(ctx), status)
	})
}

func (s *Server) getMachine(_ *http.Request, status machine.Status) (Machine, error) {
	return s.showMachine(status)
}

func (s *Server) updateMachine(r *http.Request, current machine.Status) (Machine, error) {
	req, err := readMachineRequest(r)
	if err != nil {
		return Machine{}, err
	}
	if req.Name != "" && req.Name != current.Name || req.Region != "" && req.Region != current.Region {
		return Machine{}, machine.Errorf(machine.ErrInvalid,
			"machine %s is named %s and is in region %s, and neither can change", current.ID, current.Name, current.Region)
	}
	if ids := req.Config.Standbys; !slices.Equal(ids, current.Config.Standbys) {
		hosts, err := s.hostsWatched(r.Context(), current.App, ids)
		if err == nil && slices.Contains(hosts, current.Host) {
			err = machine.Errorf(machine.ErrInvalid, "machine %s cannot stand by for one on its own host, %s", current.ID, current.Host)
		}
		if err != nil {
			return Machine{}, err
		}
	}
	if err := s.complete(r.Context(), current.App, &req.Config.Config, current.Config.Image); err != nil {
		return Machine{}, err
	}
	status, err := s.Fleet.Host.Update(r.Context(), current.ID, req.CurrentVersion, req.Config.Config, req.launches())
	if err != nil && !errors.Is(err, machine.ErrLaunch) { // that one shows in the state and the events
		return Machine{}, err
	}
	return s.showMachine(status)
}

func readMachineRequest(r *http.Request) (MachineRequest, error) {
	req, err := readJSON[MachineRequest](r)
	if err != nil {
		return req, err
	}
	c := req.Config
	if c == nil {
		return req, machine.Errorf(machine.ErrInvalid, "the request has no config")
	}
	for name, used := range map[string]bool{
		"files": len(c.Files) > 0, "processes": len(c.Processes) > 0, "containers": len(c.Containers) > 0,
		"schedule": c.Schedule != "", "auto_destroy": c.AutoDestroy,
	} {
		if used {
			return req, machine.Errorf(machine.ErrInvalid, "config.%s is not supported", name)
		}
	}
	return req, nil
}

// destroyMachine with drain lets the machine's requests finish first, however long
// its kill_timeout is.
func (s *Server) destroyMachine(r *http.Request, status machine.Status) (OK, error) {
	drain := queryBool(r, "drain")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), turnTimeout)
	defer cancel()
	if drain { // from here on it must not stay, benched
		draining, done := context.WithTimeout(ctx, drainTimeout)
		defer done()
		s.Fleet.Gates.Bench(status.App, status.ID, true)
		s.Fleet.Gates.Drain(draining, status.App, status.ID)
	}
	return OK{true}, s.Fleet.Host.Destroy(ctx, status.ID, drain || queryBool(r, "force") || queryBool(r, "kill"))
}

func (s *Server) startMachine(r *http.Request, status machine.Status) (Started, error) {
	if status.Config.IsStandby() {
		return Started{}, machine.Errorf(machine.ErrPrecondition, "machine %s is a standby, which starts only when a host is lost", status.ID)
	}
	return Started{PreviousState: status.State}, s.Fleet.Host.Start(r.Context(), status.ID)
}

func (s *Server) suspendMachine(r *http.Request, status machine.Status) (OK, error) {
	return OK{true}, s.Fleet.Host.Suspend(r.Context(), status.ID)
}

func (s *Server) stopMachine(r *http.Request, status machine.Status) (OK, error) {
	how, err := readJSON[machine.Stop](r)
	if err = errors.Join(err, how.Validate()); err != nil {
		return OK{}, err
	}
	return OK{true}, s.Fleet.Host.Stop(r.Context(), status.ID, how)
}

func (s *Server) restartMachine(r *http.Request, status machine.Status) (OK, error) {
	var how machine.Stop
	err := how.Signal.UnmarshalText([]byte(r.URL.Query().Get("signal")))
	if timeout := r.URL.Query().Get("timeout"); timeout != "" {
		if strings.Trim(timeout, "0123456789") == "" {
			timeout += "s"
		}
		err = errors.Join(err, how.Timeout.UnmarshalText([]byte(timeout)), how.Validate())
	}
	if err != nil {
		return OK{}, machine.Errorf(machine.ErrInvalid, "%w", err)
	}
	if status.Config.IsStandby() && status.State.Asleep() {
		return OK{true}, nil // restarting all of an app's machines starts no standby
	}
	return OK{true}, s.Fleet.Host.Restart(r.Context(), status.ID, how)
}

func (s *Server) listEvents(r *http.Request, status machine.Status) ([]machine.Event, error) {
	limit, err := queryInt(r, "limit", defaultEvents, maxEvents)
	if err != nil {
		return nil, err
	}
	events, err := s.Fleet.Host.Events(status.ID, limit)
	return append([]machine.Event{}, events...), err
}
