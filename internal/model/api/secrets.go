package api

import "time"

// PreviousSecrets is the SecretsFrom of an update that undoes the one before.
const PreviousSecrets = "previous"

// Secret never has its value.
type Secret struct {
	Name      string    `json:"name"`
	Digest    string    `json:"digest"`
	UpdatedAt time.Time `json:"updated_at"`
}

// SecretsVersion grows with every change to an app's secrets.
type SecretsVersion struct {
	Version int64 `json:"version"`
}

// SecretList is all of an app's secrets.
type SecretList struct {
	Secrets []Secret `json:"secrets"`
	// Digest is of them all together, and empty if there are none.
	Digest string `json:"digest,omitempty"`
	SecretsVersion
}

// SetSecret answers the setting of one.
type SetSecret struct {
	Secret
	SecretsVersion
}

// SecretsRequest sets some secrets, and deletes those with no value.
type SecretsRequest struct {
	Values map[string]*string `json:"values"`
}
