package apiserver

import (
	"errors"
	"net/http"
	"slices"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func (s *Server) updateMachine(r *http.Request, current machine.Status) (api.Machine, error) {
	req, err := readMachineRequest(r)
	if err != nil {
		return api.Machine{}, err
	}
	if err := s.checkUpdate(r, current, &req); err != nil {
		return api.Machine{}, err
	}
	if err := s.complete(r.Context(), current.App, &req.Config.Config, current.Config.Image); err != nil {
		return api.Machine{}, err
	}
	update := machine.Update{
		Version:         req.CurrentVersion,
		Config:          req.Config.Config,
		PreviousSecrets: req.SecretsFrom == api.PreviousSecrets,
		Launch:          launches(&req),
		Cordon:          req.SkipServiceRegistration,
	}
	if !update.PreviousSecrets {
		if update.Secrets, err = s.secretsFor(r.Context(), current.App, &req); err != nil {
			return api.Machine{}, err
		}
	}
	lease := requestedLease(r, &req)
	ctx := r.Context()
	if lease != nil {
		if _, err := s.Fleet.Host.TakeLease(current.ID, *lease); err != nil {
			return api.Machine{}, err
		}
		ctx = machine.WithNonce(ctx, lease.Nonce)
	}
	status, err := s.Fleet.Host.Update(ctx, current.ID, update)
	if err != nil && !errors.Is(err, machine.ErrLaunch) { // a failed launch shows in the machine's state and events
		if lease != nil && nonceOf(r) == "" {
			_ = s.Fleet.Host.ReleaseLease(current.ID, lease.Nonce) // the client will never learn the nonce
		}
		return api.Machine{}, err
	}
	shown, err := s.showMachine(status)
	return withNonce(shown, lease), err
}

func readMachineRequest(r *http.Request) (api.MachineRequest, error) {
	req, err := readJSON[api.MachineRequest](r)
	if err != nil {
		return req, err
	}
	c := req.Config
	if c == nil {
		return req, machine.Errorf(machine.ErrInvalid, "the request has no config")
	}
	if len(c.Processes) > 0 || len(c.Containers) > 0 {
		return req, machine.Errorf(machine.ErrInvalid, "config.processes and config.containers are not supported: a machine runs one command")
	}
	if req.LeaseTTL < 0 || req.LeaseTTL > int(machine.MaxLease.Seconds()) {
		return req, errLeaseTTL
	}
	if c.Size != "" {
		size, err := machine.ParseSize(c.Size)
		c.Guest = c.Guest.Or(size)
		return req, err
	}
	return req, nil
}

// checkUpdate refuses an invalid config, and a change of name or region.
func (s *Server) checkUpdate(r *http.Request, current machine.Status, req *api.MachineRequest) error {
	if req.Name != "" && req.Name != current.Name || req.Region != "" && req.Region != current.Region {
		return machine.Errorf(machine.ErrInvalid,
			"machine %s is named %s and is in region %s, and neither can change", current.ID, current.Name, current.Region)
	}
	if ids := req.Config.Standbys; !slices.Equal(ids, current.Config.Standbys) {
		hosts, err := s.hostsWatched(r.Context(), current.App, ids)
		if err == nil && slices.Contains(hosts, current.Host) {
			err = machine.Errorf(machine.ErrInvalid, "machine %s cannot stand by for one on its own host, %s", current.ID, current.Host)
		}
		if err != nil {
			return err
		}
	}
	return req.Config.Validate()
}
