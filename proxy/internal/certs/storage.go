package certs

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"

	"rouse/internal/model/cluster"
)

// Store is the cluster's records of certificates and orders.
type Store interface {
	Seal(label string, secret []byte) ([]byte, error)
	Unseal(label string, sealed []byte) ([]byte, error)
	// Orders reports whether this edge is the one that orders for a host name. After
	// each failure it is the next edge's turn.
	Orders(hostname string, failures int) bool
	PutIssuance(ctx context.Context, hostname string, issuance cluster.Issuance) error
	// PutACME returns once every live edge has the value. nil deletes it.
	PutACME(ctx context.Context, name string, value []byte) error
	// ACME fails with fs.ErrNotExist if there is no such value.
	ACME(name string) ([]byte, error)
	ACMENames() []string
}

// storage is certmagic's view of the records. Challenges are shared, so that any edge can answer
// them. The rest is each edge's own ACME account, so its locks need no agreement between edges.
type storage struct {
	records Store
	own     string   // the prefix of this edge's names
	locks   sync.Map // a lock's name to a channel with room for one token
}

func challengeName(hostname string) string {
	return "challenge/" + certmagic.StorageKeys.Safe(hostname)
}

func (s *storage) name(key string) string {
	if dir, file := path.Split(key); path.Base(dir) == "challenge_tokens" {
		return challengeName(strings.TrimSuffix(file, ".json"))
	}
	return s.own + key
}

func (s *storage) Store(ctx context.Context, key string, value []byte) error {
	return s.records.PutACME(ctx, s.name(key), append([]byte{}, value...))
}

// Load treats an account that cannot be unsealed as missing, so that certmagic makes another.
func (s *storage) Load(_ context.Context, key string) ([]byte, error) {
	value, err := s.records.ACME(s.name(key))
	if err != nil {
		return nil, fs.ErrNotExist
	}
	return value, nil
}

func (s *storage) Delete(ctx context.Context, key string) error {
	return s.records.PutACME(ctx, s.name(key), nil)
}

func (s *storage) Exists(ctx context.Context, key string) bool {
	_, err := s.Stat(ctx, key)
	return err == nil
}

func (s *storage) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	if value, err := s.Load(ctx, key); err == nil {
		return certmagic.KeyInfo{Key: key, Size: int64(len(value)), IsTerminal: true}, nil
	}
	_, err := s.List(ctx, key, false)
	return certmagic.KeyInfo{Key: key}, err
}

func (s *storage) List(_ context.Context, dir string, recursive bool) (keys []string, err error) {
	for _, name := range s.records.ACMENames() {
		if rest, within := strings.CutPrefix(name, s.own+dir+"/"); within {
			if !recursive {
				rest, _, _ = strings.Cut(rest, "/")
			}
			keys = append(keys, path.Join(dir, rest))
		}
	}
	if keys == nil {
		return nil, fs.ErrNotExist
	}
	return slices.Compact(keys), nil
}

func (s *storage) lock(name string) chan struct{} {
	lock, _ := s.locks.LoadOrStore(name, make(chan struct{}, 1))
	return lock.(chan struct{})
}

func (s *storage) Lock(ctx context.Context, name string) error {
	select {
	case s.lock(name) <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *storage) Unlock(_ context.Context, name string) error {
	<-s.lock(name)
	return nil
}

// challenge returns the ACME challenge that is under way for a name, whichever edge began it.
func (t *Table) challenge(name string) (c acme.Challenge, found bool) {
	if t.lookup(name) == nil {
		return c, false
	}
	stored, err := t.store.ACME(challengeName(name))
	return c, err == nil && json.Unmarshal(stored, &c) == nil && c.Identifier.Value == name
}

// ChallengeAnswer returns the answer to an HTTP challenge, or nothing if there is none such.
func (t *Table) ChallengeAnswer(name, token string) string {
	if c, found := t.challenge(name); found && c.Token == token {
		return c.KeyAuthorization
	}
	return ""
}

// ChallengeConfig returns the answer to a TLS challenge, or nil if the handshake is not one.
func (t *Table) ChallengeConfig(name string, protocols []string) *tls.Config {
	if !slices.Equal(protocols, []string{acmez.ACMETLS1Protocol}) {
		return nil
	}
	if c, found := t.challenge(name); found {
		if proof, err := acmez.TLSALPN01ChallengeCert(c); err == nil {
			return &tls.Config{Certificates: []tls.Certificate{*proof}, NextProtos: protocols, SessionTicketsDisabled: true}
		}
	}
	return nil
}
