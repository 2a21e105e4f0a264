package gossip

import (
	"context"
	"io/fs"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
)

// Domains returns every domain, sorted by host name.
func (c *Cluster) Domains() []cluster.Domain { return c.directory.Domains() }

// Domain returns one domain.
func (c *Cluster) Domain(hostname string) (cluster.Domain, bool) { return c.directory.Domain(hostname) }

// PutDomain adds a domain, or replaces the one of its name.
func (c *Cluster) PutDomain(ctx context.Context, d cluster.Domain) error {
	return c.share(ctx, directory.Key(directory.KindDomain, d.Hostname), directory.Encode(d))
}

// DeleteDomain removes a domain with its certificates.
func (c *Cluster) DeleteDomain(ctx context.Context, hostname string) error {
	for _, kind := range []string{directory.KindDomain, directory.KindCertificate} {
		if err := c.writeShared(directory.Key(kind, hostname), nil); err != nil {
			return err
		}
	}
	return c.share(ctx, directory.Key(directory.KindIssuance, hostname), nil)
}

// PutIssuance stores what came of an order.
func (c *Cluster) PutIssuance(ctx context.Context, hostname string, issuance cluster.Issuance) error {
	if issuance.Certificate != nil {
		if err := c.writeShared(directory.Key(directory.KindCertificate, hostname), directory.Encode(issuance.Certificate)); err != nil {
			return err
		}
	}
	return c.share(ctx, directory.Key(directory.KindIssuance, hostname), directory.Encode(issuance))
}

// PutACME seals and stores a piece of the ACME client's state, or with nil deletes it.
// It returns once every live edge has it, since a challenge may land on any.
func (c *Cluster) PutACME(ctx context.Context, name string, value []byte) (err error) {
	key := directory.Key(directory.KindACME, name)
	if value == nil {
		return c.writeShared(key, nil)
	}
	if value, err = c.Seal(key, value); err != nil {
		return err
	}
	if err := c.writeShared(key, directory.Encode(value)); err != nil {
		return err
	}
	c.awaitNodes(ctx, func(p cluster.Member) bool { return p.Edge && p.Alive }) // one that does not answer is likely to get no visitors
	return nil
}

// ACME returns what PutACME stored, or fs.ErrNotExist.
func (c *Cluster) ACME(name string) ([]byte, error) {
	sealed := c.directory.ACME(name)
	if sealed == nil {
		return nil, fs.ErrNotExist
	}
	return c.Unseal(directory.Key(directory.KindACME, name), sealed)
}

// ACMENames returns the names that PutACME has stored, sorted.
func (c *Cluster) ACMENames() []string { return c.directory.ACMENames() }
