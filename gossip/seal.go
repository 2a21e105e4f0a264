package gossip

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// A sealed value is a version byte, the id of a data key, and AES-GCM under that key.
// A data key is a shared record for each cluster key that can unwrap it. So a new
// cluster key needs only more such records, and no write can undo a change to a value.
const (
	sealVersion   = 1
	dataKeyIDSize = 14
	wrapPurpose   = "data keys"
)

var errOtherKey = errors.New("it was sealed under a cluster key that this node lacks: add the old key after the new one in ROUSE_CLUSTER_KEY")

func newAEAD(key []byte) cipher.AEAD {
	block, err := aes.NewCipher(key)
	if err != nil {
		panic(err) // every key has 32 bytes
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err)
	}
	return aead
}

// Seal encrypts a secret so that any node can Unseal it, with the same label.
func (c *Cluster) Seal(label string, secret []byte) ([]byte, error) {
	id, key, err := c.currentDataKey()
	if err != nil {
		return nil, err
	}
	return newAEAD(key).Seal(append([]byte{sealVersion}, id...), nil, secret, []byte(label)), nil
}

// Unseal undoes Seal.
func (c *Cluster) Unseal(label string, sealed []byte) ([]byte, error) {
	if len(sealed) <= dataKeyIDSize || sealed[0] != sealVersion {
		return nil, errors.New("it is sealed in a format that this release does not read")
	}
	key := c.dataKey(string(sealed[1 : 1+dataKeyIDSize]))
	if key == nil {
		return nil, errOtherKey
	}
	return newAEAD(key).Open(nil, nil, sealed[1+dataKeyIDSize:], []byte(label))
}

// dataKey returns nil if none of the node's keys unwraps it.
func (c *Cluster) dataKey(id string) []byte {
	wraps := c.directory.DataKeys()
	ours := c.opts.Key.Derive(wrapPurpose)
	for i, fingerprint := range c.opts.Key.Fingerprints() {
		if wrap := wraps[id+"/"+fingerprint]; wrap != nil {
			if key, err := newAEAD(ours[i]).Open(nil, nil, wrap.Wrapped, []byte(id)); err == nil {
				return key
			}
		}
	}
	return nil
}

// currentDataKey returns one that was made under the very keys that the node has now. So
// whoever has only a retired key cannot read what is sealed after a rotation.
func (c *Cluster) currentDataKey() (id string, key []byte, err error) {
	ours := c.opts.Key.Fingerprints()
	for name, wrap := range c.directory.DataKeys() {
		if id, _, _ := strings.Cut(name, "/"); slices.Equal(wrap.MadeUnder, ours) {
			if key := c.dataKey(id); key != nil {
				return id, key, nil
			}
		}
	}
	id = machine.NewID()
	key = make([]byte, 32)
	rand.Read(key)
	return id, key, c.wrap(id, key, ours)
}

func (c *Cluster) wrap(id string, key []byte, madeUnder []string) error {
	wrapped := newAEAD(c.opts.Key.Derive(wrapPurpose)[0]).Seal(nil, nil, key, []byte(id))
	name := id + "/" + c.opts.Key.Fingerprints()[0]
	return c.writeShared(directory.Key(directory.KindDataKey, name), directory.Encode(directory.DataKey{Wrapped: wrapped, MadeUnder: madeUnder}))
}

// rewrap puts every data key that the node can read under its cluster key in use, and
// then withdraws it from keys that no node has any longer.
func (c *Cluster) rewrap() error {
	wraps := c.directory.DataKeys()
	if len(wraps) == 0 {
		return nil
	}
	ours := c.opts.Key.Fingerprints()
	for name := range wraps {
		var err error
		switch id, fingerprint, _ := strings.Cut(name, "/"); {
		case wraps[id+"/"+ours[0]] == nil:
			if key := c.dataKey(id); key != nil {
				err = c.wrap(id, key, nil)
			}
		case !slices.Contains(ours, fingerprint) && c.isKeyUnused(fingerprint):
			err = c.writeShared(directory.Key(directory.KindDataKey, name), nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isKeyUnused needs the word of every node that is remembered, and all of them alive.
// Otherwise two that were given different keys could each withdraw the other's.
func (c *Cluster) isKeyUnused(fingerprint string) bool {
	c.membershipMu.Lock()
	remembered := len(c.membership.Peers)
	c.membershipMu.Unlock()
	peers := c.Peers()
	return len(peers) > remembered && !slices.ContainsFunc(peers, func(p cluster.Member) bool { return !p.Alive || slices.Contains(p.Keys, fingerprint) })
}
