package api

// NonceHeader carries the nonce of a machine's lease.
const NonceHeader = "Fly-Machine-Lease-Nonce"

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
