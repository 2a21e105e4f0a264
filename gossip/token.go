package gossip

import (
	"crypto/sha256"
	"slices"

	"rouse/gossip/internal/directory"
)

// Each node's directory can issue one admin token, which is valid on every node.
// Only its hash is replicated.

// AdminTokens says whether there is any token, whether this node has issued one
// from any directory, and whether from this one.
func (c *Cluster) AdminTokens() (exists, fromNode, fromDirectory bool) {
	for disk, token := range c.directory.Tokens() {
		exists, fromNode, fromDirectory = true, fromNode || token.Node == c.self.Name, fromDirectory || disk == c.membership.Disk
	}
	return exists, fromNode, fromDirectory
}

// SetAdminToken issues a token. If that replaces this directory's, it also revokes
// those from the node's lost disks. Until then they stay valid, so that the loss
// of a disk locks nobody out.
func (c *Cluster) SetAdminToken(token string) error {
	sum, tokens := sha256.Sum256([]byte(token)), c.directory.Tokens()
	old := tokens[c.membership.Disk]
	if old != nil && slices.Equal(old.SHA256, sum[:]) && old.Node == c.self.Name {
		return nil
	}
	for disk, other := range tokens {
		if old != nil && disk != c.membership.Disk && other.Node == c.self.Name {
			if err := c.writeShared(directory.Key(directory.KindToken, disk), nil); err != nil {
				return err
			}
		}
	}
	return c.writeShared(directory.Key(directory.KindToken, c.membership.Disk), directory.Encode(directory.TokenRecord{SHA256: sum[:], Node: c.self.Name}))
}

// IsAdminToken reports whether any node has issued the token.
func (c *Cluster) IsAdminToken(token string) bool {
	sum := sha256.Sum256([]byte(token))
	return c.directory.HasToken(sum[:])
}
