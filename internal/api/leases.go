package api

import (
	"cmp"
	"crypto/rand"
	"errors"
	"math"
	"net/http"
	"time"

	"rouse/internal/machine"
)

// NonceHeader carries the nonce of a machine's lease.
const NonceHeader = "Fly-Machine-Lease-Nonce"

const (
	defaultLeaseSeconds = 30
	maxDescription      = 200
)

var errLeaseTTL = machine.Errorf(machine.ErrInvalid, "a lease lasts from 1 to %.0f seconds", machine.MaxLease.Seconds())

// LeaseRequest takes a lease for TTL seconds.
type LeaseRequest struct {
	TTL         int    `json:"ttl,omitempty"`
	Description string `json:"description,omitempty"`
}

// Lease is a machine's lease.
type Lease struct {
	Status string    `json:"status"`
	Data   LeaseData `json:"data"`
}

// LeaseData shows the nonce to whoever may read the machine: a lease keeps order among
// those who may change it, and guards nothing.
type LeaseData struct {
	Nonce string `json:"nonce"`
	// ExpiresAt is in Unix seconds.
	ExpiresAt   int64  `json:"expires_at"`
	Owner       string `json:"owner"`
	Description string `json:"description"`
	Version     string `json:"version"`
}

// Released answers the end of a lease.
type Released struct {
	Status string `json:"status"`
	Data   OK     `json:"data"`
}

func nonceOf(r *http.Request) string { return r.Header.Get(NonceHeader) }

func leaseFor(r *http.Request, seconds int, description string) machine.LeaseRequest {
	return machine.LeaseRequest{
		Nonce: cmp.Or(nonceOf(r), rand.Text()), Owner: userOf(r), Description: description, TTL: machine.Duration(time.Duration(seconds) * time.Second),
	}
}

// lease returns nil for a request that takes none.
func (req *MachineRequest) lease(r *http.Request) *machine.LeaseRequest {
	if req.LeaseTTL == 0 {
		return nil
	}
	return new(leaseFor(r, req.LeaseTTL, ""))
}

func (m Machine) leasedAs(lease *machine.LeaseRequest) Machine {
	if lease != nil {
		m.Nonce = lease.Nonce
	}
	return m
}

func showLease(l machine.Lease, status machine.Status) Lease {
	return Lease{"success", LeaseData{l.Nonce, l.Until.Unix(), l.Owner, l.Description, status.Version}}
}

func (s *Server) getLease(_ *http.Request, status machine.Status) (Lease, error) {
	lease, err := s.Fleet.Host.Lease(status.ID)
	return showLease(lease, status), err
}

func (s *Server) takeLease(r *http.Request, status machine.Status) (Lease, error) {
	req, badBody := readJSON[LeaseRequest](r)
	seconds, err := queryInt(r, "ttl", req.TTL, math.MaxInt)
	switch seconds = cmp.Or(seconds, defaultLeaseSeconds); {
	case badBody != nil || err != nil:
		return Lease{}, cmp.Or(badBody, err)
	case seconds < 0 || seconds > int(machine.MaxLease.Seconds()):
		return Lease{}, errLeaseTTL
	case len(req.Description) > maxDescription || len(nonceOf(r)) > maxDescription:
		return Lease{}, machine.Errorf(machine.ErrInvalid, "a lease's description and nonce have %d bytes at most", maxDescription)
	}
	lease, err := s.Fleet.Host.TakeLease(status.ID, leaseFor(r, seconds, req.Description))
	return showLease(lease, status), err
}

func (s *Server) releaseLease(r *http.Request, status machine.Status) (Released, error) {
	err := s.Fleet.Host.ReleaseLease(status.ID, nonceOf(r))
	if errors.Is(err, machine.ErrNotFound) || errors.Is(err, machine.ErrLeased) {
		err = machine.Errorf(machine.ErrInvalid, "%s", err)
	}
	return Released{"success", OK{true}}, err
}
