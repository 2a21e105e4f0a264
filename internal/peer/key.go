// Package peer is how nodes reach and trust each other. All trust comes from the
// cluster key, which is never sent: each use derives a key of its own from it.
package peer

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"
)

// KeyVariable is the environment variable that holds the cluster key.
const KeyVariable = "ROUSE_CLUSTER_KEY"

// Key is the secret that a cluster's nodes share.
type Key struct{ secret [32]byte }

// NewKey returns a random key.
func NewKey() *Key {
	k := &Key{}
	rand.Read(k.secret[:])
	return k
}

// ParseKey reads what Text wrote.
func ParseKey(text string) (*Key, error) {
	k := &Key{}
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(secret) != len(k.secret) {
		return nil, errors.New(KeyVariable + " is not a cluster key, which is 32 bytes in base64: make one with `rouse keygen`")
	}
	copy(k.secret[:], secret)
	return k, nil
}

// Text returns the key in base64.
func (k *Key) Text() string { return base64.StdEncoding.EncodeToString(k.secret[:]) }

// Derive returns the 32-byte key for one purpose.
func (k *Key) Derive(purpose string) []byte {
	derived, err := hkdf.Key(sha256.New, k.secret[:], nil, "rouse 1 "+purpose, 32)
	if err != nil {
		panic(err) // only for a length that is out of range
	}
	return derived
}
