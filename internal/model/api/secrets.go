package api

import "time"

// PreviousSecrets is the SecretsFrom of an update that gives the machine the secrets of its previous version.
const PreviousSecrets = "previous"

// Secret describes a secret, and never holds its value.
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
	// Digest covers all the secrets together, and is empty if there are none.
	Digest string `json:"digest,omitempty"`
	SecretsVersion
}

// SetSecret answers a request that sets one secret.
type SetSecret struct {
	Secret
	SecretsVersion
}

// SecretsRequest sets some secrets, and deletes those with no value.
type SecretsRequest struct {
	Values map[string]*string `json:"values"`
}
