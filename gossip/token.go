package gossip

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// A token is valid on every node, and only its hash is replicated. Each node's
// directory can have one admin token, whose id is that of the disk.

const (
	maxTokens = 10_000
	// keepExpired lets a token's user be told that it has expired.
	keepExpired = 30 * 24 * time.Hour
)

// AdminTokens says whether there is any token, whether this node has issued one
// from any directory, and whether from this one.
func (c *Cluster) AdminTokens() (exists, fromNode, fromDirectory bool) {
	for _, token := range c.directory.Tokens() {
		exists = true
		fromNode = fromNode || token.Node == c.self.Name
		fromDirectory = fromDirectory || token.ID == c.membership.DiskID
	}
	return exists, fromNode, fromDirectory
}

// SetAdminToken makes a secret the directory's token, unless it has been revoked. If
// that replaces another, it also revokes those from the node's lost disks. Until
// then they stay valid, so that the loss of a disk locks nobody out.
func (c *Cluster) SetAdminToken(secret string) error {
	record := newTokenRecord(cluster.Token{ID: c.membership.DiskID, Scope: cluster.ScopeAdmin, Node: c.self.Name}, secret)
	if old := c.directory.Token(record.ID); old != nil {
		record.Revoked = old.Revoked && slices.Equal(old.SHA256, record.SHA256)
		if slices.Equal(old.SHA256, record.SHA256) && old.Node == record.Node {
			return nil
		}
		for _, other := range c.directory.Tokens() {
			if other.ID != record.ID && other.Node == c.self.Name {
				if err := c.writeShared(directory.Key(directory.KindToken, other.ID), nil); err != nil {
					return err
				}
			}
		}
	}
	return c.writeShared(directory.Key(directory.KindToken, record.ID), directory.Encode(record))
}

func newTokenRecord(token cluster.Token, secret string) directory.TokenRecord {
	sum := sha256.Sum256([]byte(secret))
	token.CreatedAt = time.Now().UTC()
	return directory.TokenRecord{Token: token, SHA256: sum[:]}
}

// IssueToken makes a token like the one given, and returns it with its secret.
func (c *Cluster) IssueToken(ctx context.Context, token cluster.Token) (_ cluster.Token, secret string, err error) {
	if err := token.Validate(); err != nil {
		return token, "", err
	}
	if len(c.directory.Tokens()) >= maxTokens {
		return token, "", machine.Errorf(machine.ErrPrecondition, "the cluster has %d tokens, which is the most: revoke some", maxTokens)
	}
	token.ID, secret = machine.NewID(), cluster.NewTokenSecret()
	record := newTokenRecord(token, secret)
	if err := c.writeShared(directory.Key(directory.KindToken, token.ID), directory.Encode(record)); err != nil {
		return token, "", err
	}
	return record.Token, secret, c.awaitCopy(ctx)
}

// RevokeToken returns once every live node has it on disk, and names the nodes that
// did not confirm it. They hear of it when they are back in touch.
func (c *Cluster) RevokeToken(ctx context.Context, id string) (unconfirmed []string, err error) {
	old := c.directory.Token(id)
	if old == nil || old.Revoked {
		return nil, machine.Errorf(machine.ErrNotFound, "there is no token %q: see `rouse tokens list`", id)
	}
	err = c.revoke(func(t *directory.TokenRecord) bool { return slices.Equal(t.SHA256, old.SHA256) }) // directories may share a secret
	if err != nil {
		return nil, err
	}
	return c.awaitNodes(ctx, func(cluster.Member) bool { return true }), nil
}

// Tokens returns those that are not revoked, oldest first.
func (c *Cluster) Tokens() (tokens []cluster.Token) {
	for _, record := range c.directory.Tokens() {
		if !record.Revoked {
			tokens = append(tokens, record.Token)
		}
	}
	return tokens
}

// TokenOf returns the token that has a secret, even if it has expired.
func (c *Cluster) TokenOf(secret string) (cluster.Token, bool) {
	return c.directory.TokenWith(sha256.Sum256([]byte(secret)))
}

func (c *Cluster) collectTokens() error {
	return c.revoke(func(t *directory.TokenRecord) bool { return t.Expired(time.Now().Add(-keepExpired)) })
}

func (c *Cluster) revoke(which func(*directory.TokenRecord) bool) error {
	for _, record := range c.directory.Tokens() {
		if !which(record) {
			continue
		}
		var value []byte
		revoked := *record
		if record.Node != "" { // or its node would issue it again, from its file
			revoked.Revoked = true
			value = directory.Encode(revoked)
		}
		if err := c.writeShared(directory.Key(directory.KindToken, record.ID), value); err != nil {
			return err
		}
	}
	return nil
}
