package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	maxWaitSeconds = 60
	// settled stands for any state in which a machine stays by itself.
	settled = "settled"
)

var waitTargets = []string{"started", "stopped", "suspended", "failed", "destroyed", settled}

func (s *Server) waitForMachine(r *http.Request) (api.OK, error) { return api.OK{OK: true}, s.wait(r) }

func (s *Server) wait(r *http.Request) error {
	query := r.URL.Query()
	targets := strings.Split(cmp.Or(strings.Join(query["state"], ","), "started"), ",")
	for _, target := range targets {
		if !slices.Contains(waitTargets, target) {
			return machine.Errorf(machine.ErrInvalid, "state is %q: use one of %s", target, strings.Join(waitTargets, ", "))
		}
	}
	seconds, err := queryInt(r, "timeout", maxWaitSeconds, maxWaitSeconds)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()

	version := cmp.Or(query.Get("version"), query.Get("instance_id"))
	status, err := s.findMachine(r)
	if err == nil && status.State == machine.Destroyed {
		err = errNoMachine(status.ID)
	} else if err == nil {
		status, err = s.Fleet.Host.Wait(ctx, status.ID, func(status machine.Status) bool {
			return reached(status.State, targets) || version != "" && version != status.Version
		})
	}
	if err == nil && version != "" && version != status.Version && status.State != machine.Destroyed {
		status.State = "replaced"
		err = context.DeadlineExceeded // an update returns only once its version is there
	}
	switch {
	case errors.Is(err, machine.ErrNotFound) && status.State == machine.Destroyed && status.Config.AutoDestroy && slices.Contains(targets, string(machine.Stopped)):
		return nil // the machine stopped before it destroyed itself
	case errors.Is(err, machine.ErrNotFound) && slices.Contains(targets, string(machine.Destroyed)):
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return &api.Error{HTTPStatus: http.StatusRequestTimeout, Message: fmt.Sprintf(
			"machine failed to reach desired state, %s, currently %s", strings.Join(targets, " or "), status.State)}
	}
	return err
}

// reached reports whether state is a target. A failed machine counts as stopped, as Fly's clients expect.
func reached(state machine.State, targets []string) bool {
	return slices.Contains(targets, string(state)) || slices.Contains(targets, settled) && state.Settled() ||
		state == machine.Failed && slices.Contains(targets, string(machine.Stopped))
}
