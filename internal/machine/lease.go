package machine

import "time"

// MaxLease is the longest that a lease lasts without being renewed.
const MaxLease = 24 * time.Hour

// Lease reserves a machine for whoever knows its nonce: the API takes nobody else's
// changes. Requests still wake the machine, and it still sleeps.
type Lease struct {
	Nonce       string    `json:"nonce"`
	Owner       string    `json:"owner"`
	Description string    `json:"description,omitempty"`
	Until       time.Time `json:"until"`
}

// LeaseRequest takes a lease, or renews the one with its nonce.
type LeaseRequest struct {
	Nonce       string   `json:"nonce"`
	Owner       string   `json:"owner"`
	Description string   `json:"description,omitempty"`
	TTL         Duration `json:"ttl"`
}
