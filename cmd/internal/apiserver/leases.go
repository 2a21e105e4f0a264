package apiserver

import (
	"cmp"
	"crypto/rand"
	"errors"
	"math"
	"net/http"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	defaultLeaseSeconds = 30
	maxDescription      = 200
)

var errLeaseTTL = machine.Errorf(machine.ErrInvalid, "a lease lasts from 1 to %.0f seconds", machine.MaxLease.Seconds())

func nonceOf(r *http.Request) string { return r.Header.Get(api.NonceHeader) }

func leaseFor(r *http.Request, seconds int, description string) machine.LeaseRequest {
	return machine.LeaseRequest{
		Nonce:       cmp.Or(nonceOf(r), rand.Text()),
		Owner:       userOf(r),
		Description: description,
		TTL:         machine.Duration(time.Duration(seconds) * time.Second),
	}
}

// requestedLease returns nil if the request asks for no lease.
func requestedLease(r *http.Request, req *api.MachineRequest) *machine.LeaseRequest {
	if req.LeaseTTL == 0 {
		return nil
	}
	return new(leaseFor(r, req.LeaseTTL, ""))
}

func withNonce(m api.Machine, lease *machine.LeaseRequest) api.Machine {
	if lease != nil {
		m.Nonce = lease.Nonce
	}
	return m
}

func showLease(l machine.Lease, status machine.Status) api.Lease {
	return api.Lease{
		Status: "success",
		Data: api.LeaseData{
			Nonce:       l.Nonce,
			ExpiresAt:   l.Until.Unix(),
			Owner:       l.Owner,
			Description: l.Description,
			Version:     status.Version,
		},
	}
}

func (s *Server) getLease(_ *http.Request, status machine.Status) (api.Lease, error) {
	lease, err := s.Fleet.Host.Lease(status.ID)
	return showLease(lease, status), err
}

func (s *Server) takeLease(r *http.Request, status machine.Status) (api.Lease, error) {
	req, err := readJSON[api.LeaseRequest](r)
	if err != nil {
		return api.Lease{}, err
	}
	seconds, err := queryInt(r, "ttl", req.TTL, math.MaxInt)
	if err != nil {
		return api.Lease{}, err
	}
	seconds = cmp.Or(seconds, defaultLeaseSeconds)
	switch {
	case seconds < 0 || seconds > int(machine.MaxLease.Seconds()):
		return api.Lease{}, errLeaseTTL
	case len(req.Description) > maxDescription || len(nonceOf(r)) > maxDescription:
		return api.Lease{}, machine.Errorf(machine.ErrInvalid, "a lease's description and nonce have %d bytes at most", maxDescription)
	}
	lease, err := s.Fleet.Host.TakeLease(status.ID, leaseFor(r, seconds, req.Description))
	return showLease(lease, status), err
}

func (s *Server) releaseLease(r *http.Request, status machine.Status) (api.Released, error) {
	err := s.Fleet.Host.ReleaseLease(status.ID, nonceOf(r))
	if errors.Is(err, machine.ErrNotFound) || errors.Is(err, machine.ErrLeased) {
		err = machine.Errorf(machine.ErrInvalid, "%s", err)
	}
	return api.Released{Status: "success", Data: api.OK{OK: true}}, err
}
