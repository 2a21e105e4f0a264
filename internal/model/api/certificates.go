package api

import "time"

// CertificateRequest gives an app a host name. Without a Chain and a Key, both in
// PEM, a certificate is ordered.
type CertificateRequest struct {
	App   string `json:"app"`
	Chain string `json:"chain,omitempty"`
	Key   string `json:"key,omitempty"`
}

// Certificate is a host name, and the state of its certificate.
type Certificate struct {
	Hostname string `json:"hostname"`
	App      string `json:"app,omitempty"`
	Imported bool   `json:"imported"`
	// Ready is set if edges serve a valid certificate for it. Problem says why not, or
	// why that will not last.
	Ready     bool      `json:"ready"`
	Problem   string    `json:"problem,omitempty"`
	Issuer    string    `json:"issuer,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// CertificateBeingOrdered is the one Certificate.Problem that needs nobody's attention.
const CertificateBeingOrdered = "its certificate is being ordered"
