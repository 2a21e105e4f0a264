package api

import (
	"cmp"
	"net/http"
	"time"

	"rouse/internal/machine"
)

// DefaultTokenLife is that of a token whose request names none.
const DefaultTokenLife = 365 * 24 * time.Hour

// TokenRequest asks for a token.
type TokenRequest struct {
	Name      string           `json:"name,omitempty"`
	Scope     machine.Scope    `json:"scope"`
	App       string           `json:"app,omitempty"`
	ExpiresIn machine.Duration `json:"expires_in,omitempty"`
}

// NewToken is the only answer that has a token's secret.
type NewToken struct {
	machine.Token
	Secret string `json:"token"`
}

// Revocation answers the deletion of a token.
type Revocation struct {
	// Unconfirmed names the nodes that accept the token until they are back in touch.
	Unconfirmed []string `json:"unconfirmed"`
}

func (s *Server) listTokens(*http.Request) ([]machine.Token, error) {
	return append([]machine.Token{}, s.Fleet.Tokens()...), nil
}

func (s *Server) createToken(r *http.Request) (made NewToken, err error) {
	req, err := readJSON[TokenRequest](r)
	if err != nil {
		return made, err
	}
	expiresAt := time.Now().UTC().Add(cmp.Or(req.ExpiresIn.Std(), DefaultTokenLife))
	made.Token, made.Secret, err = s.Fleet.IssueToken(r.Context(), machine.Token{Name: req.Name, Scope: req.Scope, App: req.App, ExpiresAt: expiresAt})
	return made, err
}

func (s *Server) revokeToken(r *http.Request) (Revocation, error) {
	unconfirmed, err := s.Fleet.RevokeToken(r.Context(), r.PathValue("id"))
	return Revocation{append([]string{}, unconfirmed...)}, err
}
