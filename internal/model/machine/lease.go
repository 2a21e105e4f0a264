package machine

import (
	"context"
	"time"
)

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

type nonceKey struct{}

// WithNonce marks an operation as one that a machine's lease blocks, unless the lease has this nonce.
func WithNonce(ctx context.Context, nonce string) context.Context {
	return context.WithValue(ctx, nonceKey{}, nonce)
}

// NonceIn returns what WithNonce was given, if it was called.
func NonceIn(ctx context.Context) (nonce string, marked bool) {
	nonce, marked = ctx.Value(nonceKey{}).(string)
	return nonce, marked
}
