package cluster

import (
	"crypto/rand"
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// Scope is what a token may do.
type Scope string

// The scopes of tokens.
const (
	ScopeAdmin Scope = "admin"
	// ScopeDeploy is everything about one app's machines and volumes.
	ScopeDeploy Scope = "deploy"
	// ScopeRead changes nothing. It is for one app, or for the whole cluster.
	ScopeRead Scope = "read"
)

// Token describes a token. The secret itself is shown once, and never stored.
type Token struct {
	ID    string `json:"id"`
	Name  string `json:"name,omitempty"`
	Scope Scope  `json:"scope"`
	App   string `json:"app,omitempty"`
	// Node is set for the token in that node's admin.token.
	Node      string    `json:"node,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// NewTokenSecret returns the text of a new token. Its prefix has the format's version.
func NewTokenSecret() string { return "rouse1_" + rand.Text() }

// Expired reports whether the token's time is over.
func (t *Token) Expired(now time.Time) bool { return !t.ExpiresAt.IsZero() && !now.Before(t.ExpiresAt) }

// Validate refuses, as ErrInvalid, a token whose scope and app do not go together.
func (t *Token) Validate() error {
	switch {
	case !slices.Contains([]Scope{ScopeAdmin, ScopeDeploy, ScopeRead}, t.Scope):
		return machine.Errorf(machine.ErrInvalid, "scope %q is unknown: use admin, deploy or read", t.Scope)
	case t.Scope == ScopeDeploy && t.App == "":
		return machine.Errorf(machine.ErrInvalid, "a deploy token is for one app: name it")
	case t.Scope == ScopeAdmin && t.App != "":
		return machine.Errorf(machine.ErrInvalid, "an admin token is for the whole cluster: for one app, make a deploy token")
	case len(t.Name) > 100:
		return machine.Errorf(machine.ErrInvalid, "a token's name has 100 bytes at most")
	case t.App != "":
		return machine.CheckName("app name", t.App)
	}
	return nil
}
