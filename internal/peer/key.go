// Package peer is how nodes reach and trust each other. All trust comes from the
// cluster key, which is never sent: each use derives a key of its own from it.
package peer

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
)

// KeyVariable is the environment variable that holds the cluster key.
const KeyVariable = "ROUSE_CLUSTER_KEY"

const (
	secretSize = 32
	maxSecrets = 4
)

// Key is the secret that a cluster's nodes share. During a rotation it holds several
// secrets: a node signs with the first, and accepts any.
type Key struct{ secrets [][secretSize]byte }

// NewKey returns a random key.
func NewKey() *Key {
	k := &Key{make([][secretSize]byte, 1)}
	rand.Read(k.secrets[0][:])
	return k
}

// ParseKey reads what Text wrote, or several of those with commas between.
func ParseKey(text string) (*Key, error) {
	k := &Key{}
	for part := range strings.SplitSeq(text, ",") {
		secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(part))
		if err != nil || len(secret) != secretSize {
			return nil, errors.New(KeyVariable + " is not a cluster key, which is 32 bytes in base64: make one with `rouse keygen`")
		}
		k = k.Accepting(&Key{[][secretSize]byte{[secretSize]byte(secret)}})
	}
	if len(k.secrets) > maxSecrets {
		return nil, errors.New(KeyVariable + " has more than 4 keys: finish one rotation before the next")
	}
	return k, nil
}

// Accepting returns k with the secrets of other after its own.
func (k *Key) Accepting(other *Key) *Key {
	both := &Key{slices.Clone(k.secrets)}
	for _, secret := range other.secrets {
		if !slices.Contains(both.secrets, secret) {
			both.secrets = append(both.secrets, secret)
		}
	}
	return both
}

// Text returns the key in base64.
func (k *Key) Text() string {
	var parts []string
	for _, secret := range k.secrets {
		parts = append(parts, base64.StdEncoding.EncodeToString(secret[:]))
	}
	return strings.Join(parts, ",")
}

// Derive returns a 32-byte key for one purpose from each secret. The first is the key to
// use, and the others are to be accepted too.
func (k *Key) Derive(purpose string) (keys [][]byte) {
	for _, secret := range k.secrets {
		derived, err := hkdf.Key(sha256.New, secret[:], nil, "rouse 1 "+purpose, 32)
		if err != nil {
			panic(err) // only for a length that is out of range
		}
		keys = append(keys, derived)
	}
	return keys
}

// Fingerprints identifies each secret, in order, without revealing it.
func (k *Key) Fingerprints() (prints []string) {
	for _, derived := range k.Derive("fingerprint") {
		prints = append(prints, base64.RawURLEncoding.EncodeToString(derived[:6]))
	}
	return prints
}
