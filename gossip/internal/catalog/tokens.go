package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// A token is valid on every node, and only the hash of its secret is replicated. Besides the
// tokens that the API issues, each node's data directory can have one admin token, from its
// file admin.token. The id of that token is the directory's disk id.

const (
	maxTokens = 10_000
	// expiredTokenTTL is how long an expired token is kept, so that its user can be told that
	// it has expired.
	expiredTokenTTL = 30 * 24 * time.Hour
)

type tokenHash = [sha256.Size]byte

// tokenRecord is the stored form of a token.
type tokenRecord struct {
	cluster.Token
	SHA256 []byte `json:"sha256"`
	// Revoked is set only on a node's admin token, which the node would issue again from its
	// file if the record were gone. Any other token is revoked by deleting its record.
	Revoked bool `json:"revoked,omitempty"`
}

func newTokenRecord(token cluster.Token, secret string) tokenRecord {
	hash := sha256.Sum256([]byte(secret))
	token.CreatedAt = time.Now().UTC()
	return tokenRecord{Token: token, SHA256: hash[:]}
}

func (t *tokenRecord) hasSameSecret(other *tokenRecord) bool {
	return slices.Equal(t.SHA256, other.SHA256)
}

func tokenKey(id string) string { return record.Key(kindToken, id) }

func (c *Catalog) decodeTokenLocked(id string, value []byte) error {
	if old := c.tokens[id]; old != nil {
		hash := tokenHash(old.SHA256)
		c.tokensByHash[hash] = slices.DeleteFunc(c.tokensByHash[hash], func(other string) bool { return other == id })
		if len(c.tokensByHash[hash]) == 0 {
			delete(c.tokensByHash, hash)
		}
	}
	err := record.DecodeInto(c.tokens, id, value, func(token *tokenRecord) error {
		if len(token.SHA256) != sha256.Size {
			return errors.New("its hash is not a SHA-256")
		}
		token.ID = id
		if token.Node != "" {
			token.Scope = cluster.ScopeAdmin
		}
		return nil
	})
	if token := c.tokens[id]; token != nil {
		hash := tokenHash(token.SHA256)
		c.tokensByHash[hash] = append(c.tokensByHash[hash], id)
	}
	return err
}

// tokenRecords returns every token, revoked or not, oldest first.
func (c *Catalog) tokenRecords() []*tokenRecord {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.tokens), func(a, b *tokenRecord) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
}

func (c *Catalog) tokenByID(id string) *tokenRecord {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.tokens[id]
}

// Tokens returns the tokens that are not revoked, oldest first.
func (c *Catalog) Tokens() (tokens []cluster.Token) {
	for _, stored := range c.tokenRecords() {
		if !stored.Revoked {
			tokens = append(tokens, stored.Token)
		}
	}
	return tokens
}

// TokenOf returns the token that has a secret, even if the token has expired. If several
// tokens have the secret, the revocation of any of them makes the secret invalid.
func (c *Catalog) TokenOf(secret string) (token cluster.Token, found bool) {
	hash := sha256.Sum256([]byte(secret))
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, id := range c.tokensByHash[hash] {
		if c.tokens[id].Revoked {
			return cluster.Token{}, false
		}
		token = c.tokens[id].Token
		found = true
	}
	return token, found
}

// AdminTokens reports whether the cluster has any token at all, whether this node has issued
// an admin token from any data directory, and whether it has from the directory with diskID.
func (c *Catalog) AdminTokens(diskID string) (exists, fromNode, fromDirectory bool) {
	for _, token := range c.tokenRecords() {
		exists = true
		fromNode = fromNode || token.Node == c.opts.Node
		fromDirectory = fromDirectory || token.ID == diskID
	}
	return exists, fromNode, fromDirectory
}

// SetAdminToken makes secret the admin token of the data directory with diskID. A secret that
// has been revoked stays revoked.
//
// When the token replaces an earlier one of the directory, the admin tokens of the node's lost
// disks are deleted too. Until then they stay valid, so that the loss of a disk locks nobody out.
func (c *Catalog) SetAdminToken(diskID, secret string) error {
	token := newTokenRecord(cluster.Token{ID: diskID, Scope: cluster.ScopeAdmin, Node: c.opts.Node}, secret)
	if old := c.tokenByID(diskID); old != nil {
		if old.hasSameSecret(&token) && old.Node == token.Node {
			return nil
		}
		token.Revoked = old.Revoked && old.hasSameSecret(&token)
		if err := c.deleteTokensOfLostDisks(diskID); err != nil {
			return err
		}
	}
	return c.put(tokenKey(diskID), record.Encode(token))
}

func (c *Catalog) deleteTokensOfLostDisks(currentDiskID string) error {
	for _, token := range c.tokenRecords() {
		if token.Node != c.opts.Node || token.ID == currentDiskID {
			continue
		}
		if err := c.delete(tokenKey(token.ID)); err != nil {
			return err
		}
	}
	return nil
}

// IssueToken gives token an id and a secret, stores it, and waits for a second node's copy.
func (c *Catalog) IssueToken(ctx context.Context, token cluster.Token) (_ cluster.Token, secret string, err error) {
	if err := token.Validate(); err != nil {
		return token, "", err
	}
	if len(c.tokenRecords()) >= maxTokens {
		return token, "", machine.Errorf(machine.ErrPrecondition,
			"the cluster has %d tokens, which is the most: revoke some", maxTokens)
	}
	token.ID = machine.NewID()
	secret = cluster.NewTokenSecret()
	stored := newTokenRecord(token, secret)
	if err := c.put(tokenKey(token.ID), record.Encode(stored)); err != nil {
		return token, "", err
	}
	return stored.Token, secret, c.opts.Store.AwaitCopy(ctx)
}

// RevokeToken revokes a token, and every other token with the same secret. It returns once
// every live node has the revocation on disk, and names the nodes that did not confirm it.
// Those nodes learn of the revocation when they are reachable again.
func (c *Catalog) RevokeToken(ctx context.Context, id string) (unconfirmed []string, err error) {
	token := c.tokenByID(id)
	if token == nil || token.Revoked {
		return nil, machine.Errorf(machine.ErrNotFound, "there is no token %q: see `rouse tokens list`", id)
	}
	if err := c.revokeMatching(token.hasSameSecret); err != nil {
		return nil, err
	}
	return c.opts.Store.AwaitNodes(ctx, func(cluster.Member) bool { return true }), nil
}

// CollectExpiredTokens deletes the tokens that expired more than 30 days ago.
func (c *Catalog) CollectExpiredTokens() error {
	cutoff := time.Now().Add(-expiredTokenTTL)
	return c.revokeMatching(func(t *tokenRecord) bool { return t.Expired(cutoff) })
}

func (c *Catalog) revokeMatching(matches func(*tokenRecord) bool) error {
	for _, token := range c.tokenRecords() {
		if !matches(token) {
			continue
		}
		if err := c.revoke(*token); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) revoke(token tokenRecord) error {
	if token.Node == "" {
		return c.delete(tokenKey(token.ID))
	}
	token.Revoked = true
	return c.put(tokenKey(token.ID), record.Encode(token))
}
