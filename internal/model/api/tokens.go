package api

import (
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// DefaultTokenLife is how long a token lasts if its request does not say.
const DefaultTokenLife = 365 * 24 * time.Hour

// TokenRequest asks for a token.
type TokenRequest struct {
	Name      string           `json:"name,omitempty"`
	Scope     cluster.Scope    `json:"scope"`
	App       string           `json:"app,omitempty"`
	ExpiresIn machine.Duration `json:"expires_in,omitempty"`
}

// NewToken is the only answer that has a token's secret.
type NewToken struct {
	cluster.Token
	Secret string `json:"token"`
}

// Revocation answers the deletion of a token.
type Revocation struct {
	// Unconfirmed names the nodes that accept the token until they are back in touch.
	Unconfirmed []string `json:"unconfirmed"`
}
