package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"rouse/internal/machine"
)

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

func (s *Server) listSecrets(r *http.Request) (SecretList, error) {
	app := r.PathValue("app")
	if err := s.awaitApp(r.Context(), app); err != nil {
		return SecretList{}, err
	} else if queryBool(r, "show_secrets") {
		return SecretList{}, &Error{HTTPStatus: http.StatusForbidden, Message: "the values of secrets are never shown: leave out show_secrets"}
	}
	secrets, version := s.Fleet.Secrets(app)
	list := SecretList{[]Secret{}, machine.SealedOf(secrets).Digest(), SecretsVersion{version}}
	for _, secret := range secrets {
		list.Secrets = append(list.Secrets, Secret{secret.Name, secret.Digest, secret.UpdatedAt})
	}
	return list, nil
}

func (list *SecretList) find(name string) (Secret, error) {
	if i := slices.IndexFunc(list.Secrets, func(s Secret) bool { return s.Name == name }); i >= 0 {
		return list.Secrets[i], nil
	}
	return Secret{}, machine.Errorf(machine.ErrNotFound, "secret not found")
}

func (s *Server) getSecret(r *http.Request) (Secret, error) {
	list, err := s.listSecrets(r)
	secret, missing := list.find(r.PathValue("name"))
	return secret, cmp.Or(err, missing)
}

func (s *Server) changeSecrets(r *http.Request, values map[string]*string) (SecretList, error) {
	if _, err := s.listSecrets(r); err != nil {
		return SecretList{}, err
	} else if err := s.Fleet.SetSecrets(r.Context(), r.PathValue("app"), values); err != nil {
		return SecretList{}, err
	}
	return s.listSecrets(r)
}

func (s *Server) setSecrets(r *http.Request) (SecretList, error) {
	req, err := readJSON[SecretsRequest](r)
	if err != nil || req.Values == nil {
		return SecretList{}, cmp.Or(err, machine.Errorf(machine.ErrInvalid, `the request has no values: send them like {"values": {"NAME": "text"}}`))
	}
	return s.changeSecrets(r, req.Values)
}

func (s *Server) setSecret(r *http.Request) (SetSecret, error) {
	req, err := readJSON[ValueRequest](r)
	if err != nil || req.Value == nil {
		return SetSecret{}, cmp.Or(err, errNoValue)
	}
	list, err := s.changeSecrets(r, map[string]*string{r.PathValue("name"): req.Value})
	secret, missing := list.find(r.PathValue("name"))
	return SetSecret{secret, list.SecretsVersion}, cmp.Or(err, missing)
}

func (s *Server) deleteSecret(r *http.Request) (SecretsVersion, error) {
	list, err := s.changeSecrets(r, map[string]*string{r.PathValue("name"): nil})
	return list.SecretsVersion, err
}

// secretsFor returns those that a request gives its machine, if they cover its files.
func (s *Server) secretsFor(ctx context.Context, app string, req *MachineRequest) (secrets machine.Secrets, err error) {
	switch {
	case req.SkipSecrets:
	case req.SecretsFrom != "":
		var m machine.Listing
		if !s.soon(ctx, func() (found bool) { m, found = s.Fleet.Machine(req.SecretsFrom); return found }) || m.App != app {
			return nil, machine.Errorf(machine.ErrInvalid, "secrets_from is %q, which is not a machine of %s", req.SecretsFrom, app)
		}
		s.Fleet.Refresh(ctx, m.Host) // it may just have been updated
		if now, found := s.Fleet.Machine(m.ID); found {
			m = now
		}
		secrets = m.Secrets
	default:
		if secrets, err = s.latestSecrets(ctx, app, req.MinSecretsVersion); err != nil {
			return nil, err
		}
	}
	for _, file := range req.Config.Files {
		if file.SecretName != "" && secrets[file.SecretName] == nil {
			return nil, machine.Errorf(machine.ErrInvalid, "the file %s needs the secret %s: run `rouse secrets set --stage %[2]s=BASE64`", file.GuestPath, file.SecretName)
		}
	}
	return secrets, nil
}

func (s *Server) latestSecrets(ctx context.Context, app string, least int64) (machine.Secrets, error) {
	var latest []machine.Secret
	var version int64
	if !s.soon(ctx, func() bool { latest, version = s.Fleet.Secrets(app); return version >= least }) {
		return nil, machine.Errorf(machine.ErrPrecondition, "node %s has version %d of the secrets, and not yet %d: try again", s.Fleet.Self, version, least)
	}
	return machine.SealedOf(latest), nil
}
