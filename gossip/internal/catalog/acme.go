package catalog

import (
	"context"
	"io/fs"
	"maps"
	"slices"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
)

// PutACME seals and stores a piece of the ACME client's state, or deletes it if value is nil.
// After storing, it waits for every live edge, since a challenge may arrive at any of them.
func (c *Catalog) PutACME(ctx context.Context, name string, value []byte) error {
	key := record.Key(kindACME, name)
	if value == nil {
		return c.delete(key)
	}
	sealed, err := c.Seal(key, value)
	if err != nil {
		return err
	}
	if err := c.put(key, record.Encode(sealed)); err != nil {
		return err
	}
	// An edge that does not confirm is unlikely to get visitors either, so that is no error.
	c.opts.Store.AwaitNodes(ctx, func(m cluster.Member) bool { return m.Edge && m.Alive })
	return nil
}

// ACME returns what PutACME stored under a name, or fs.ErrNotExist.
func (c *Catalog) ACME(name string) ([]byte, error) {
	c.mu.RLock()
	sealed := c.acme[name]
	c.mu.RUnlock()
	if sealed == nil || *sealed == nil {
		return nil, fs.ErrNotExist
	}
	return c.Unseal(record.Key(kindACME, name), *sealed)
}

// ACMENames returns the names that PutACME has stored, sorted.
func (c *Catalog) ACMENames() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Sorted(maps.Keys(c.acme))
}
