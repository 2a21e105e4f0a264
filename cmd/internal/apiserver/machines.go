package apiserver

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	inlineEvents  = 5
	defaultEvents = 20
	drainSeconds  = 300
	maxEvents     = 50
)

func errNoMachine(id string) error {
	return machine.Errorf(machine.ErrNotFound, "machine not found: %q", id)
}

// findMachine returns the machine in the request's path, if it belongs to the app in the path.
func (s *Server) findMachine(r *http.Request) (machine.Status, error) {
	status, err := s.Fleet.Host.Get(r.PathValue("id"))
	if err == nil && status.App != r.PathValue("app") {
		err = errNoMachine(status.ID)
	}
	return status, err
}

func (s *Server) getMachine(_ *http.Request, status machine.Status) (api.Machine, error) {
	return s.showMachine(status)
}

// destroyMachine destroys a machine. With ?drain it first lets the machine's requests finish,
// whatever the machine's kill_timeout is.
func (s *Server) destroyMachine(r *http.Request, status machine.Status) (api.OK, error) {
	drain := queryBool(r, "drain")
	ctx, cancel := detached(r, opLockTimeout)
	defer cancel()
	if drain {
		seconds, err := queryInt(r, "timeout", drainSeconds, drainSeconds)
		if err != nil {
			return api.OK{}, err
		}
		// This context has no nonce, so a lease that is taken during the drain does not stop the destroy.
		ctx, cancel = context.WithTimeout(context.Background(), opLockTimeout)
		defer cancel()
		draining, done := context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
		defer done()
		defer s.Fleet.Gates.BeginDrain(status.App, status.ID)() // a machine that is not destroyed after all serves again
		s.Fleet.Gates.Drain(draining, status.App, status.ID)
		if seconds < drainSeconds { // the caller is in a hurry, so requests do not get kill_timeout as well
			return api.OK{OK: true}, s.Fleet.Host.DestroyDrained(ctx, status.ID)
		}
	}
	return api.OK{OK: true}, s.Fleet.Host.Destroy(ctx, status.ID, drain || queryBool(r, "force") || queryBool(r, "kill"))
}

func (s *Server) startMachine(r *http.Request, status machine.Status) (api.Started, error) {
	if status.Config.IsStandby() {
		return api.Started{}, machine.Errorf(machine.ErrPrecondition, "machine %s is a standby, which starts only when a host is lost", status.ID)
	}
	return api.Started{PreviousState: status.State}, s.Fleet.Host.Start(r.Context(), status.ID)
}

func (s *Server) suspendMachine(r *http.Request, status machine.Status) (api.OK, error) {
	return api.OK{OK: true}, s.Fleet.Host.Suspend(r.Context(), status.ID)
}

func (s *Server) stopMachine(r *http.Request, status machine.Status) (api.OK, error) {
	req, err := readJSON[api.StopRequest](r)
	how := machine.Stop(req)
	if err := errors.Join(err, how.Validate()); err != nil {
		return api.OK{}, err
	}
	return api.OK{OK: true}, s.Fleet.Host.Stop(r.Context(), status.ID, how)
}

func (s *Server) restartMachine(r *http.Request, status machine.Status) (api.OK, error) {
	var how machine.Stop
	err := how.Signal.UnmarshalText([]byte(r.URL.Query().Get("signal")))
	if timeout := r.URL.Query().Get("timeout"); timeout != "" {
		if strings.Trim(timeout, "0123456789") == "" {
			timeout += "s"
		}
		err = errors.Join(err, how.Timeout.UnmarshalText([]byte(timeout)), how.Validate())
	}
	if err != nil {
		return api.OK{}, machine.Errorf(machine.ErrInvalid, "%w", err)
	}
	if queryBool(r, "force_stop") {
		how.Signal = "SIGKILL"
	}
	if status.Config.IsStandby() && status.State.Asleep() {
		return api.OK{OK: true}, nil // restarting all of an app's machines starts no standby
	}
	return api.OK{OK: true}, s.Fleet.Host.Restart(r.Context(), status.ID, how)
}

func (s *Server) signalMachine(r *http.Request, status machine.Status) (api.OK, error) {
	req, err := readJSON[api.SignalRequest](r)
	if err != nil {
		return api.OK{}, err
	}
	if req.Signal == "" {
		return api.OK{}, machine.Errorf(machine.ErrInvalid, `the request has no signal: send one like {"signal": "SIGHUP"}`)
	}
	return api.OK{OK: true}, s.Fleet.Host.Signal(r.Context(), status.ID, req.Signal)
}

// cordonMachine returns once the edges know of the change, so that the client can safely go
// on to take another machine away.
func (s *Server) cordonMachine(cordoned bool) func(*http.Request, machine.Status) (api.OK, error) {
	return func(r *http.Request, status machine.Status) (api.OK, error) {
		if err := s.Fleet.Host.Cordon(r.Context(), status.ID, cordoned); err != nil {
			return api.OK{}, err
		}
		s.Fleet.TellEdges(r.Context())
		return api.OK{OK: true}, nil
	}
}

func (s *Server) listEvents(r *http.Request, status machine.Status) ([]machine.Event, error) {
	limit, err := queryInt(r, "limit", defaultEvents, maxEvents)
	if err != nil {
		return nil, err
	}
	events, err := s.Fleet.Host.Events(status.ID, limit)
	return append([]machine.Event{}, events...), err
}

func (s *Server) listVersions(_ *http.Request, status machine.Status) ([]machine.Version, error) {
	versions, err := s.Fleet.Host.Versions(status.ID)
	for i := range versions {
		versions[i].Config.Guest = versions[i].Config.Guest.WithDefaults()
	}
	return versions, err
}
