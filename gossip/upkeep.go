package gossip

import (
	"cmp"
	"maps"
	"net/netip"
	"time"

	"rouse/gossip/internal/shared"
)

const (
	upkeepInterval = time.Second
	// Deletions are kept so that a node that lags needs a delta and not everything.
	// For shared records they also beat older writes from across a partition.
	keepDeletions       = 10 * time.Minute
	keepSharedDeletions = 30 * 24 * time.Hour
	collectInterval     = time.Minute
)

func (c *Cluster) upkeepLoop() {
	collected, failing := time.Now(), false
	for c.pause(upkeepInterval) {
		err := cmp.Or(c.rememberPeers(), c.view.Refresh(c.ctx))
		if time.Since(collected) >= collectInterval {
			collected, err = time.Now(), cmp.Or(err, c.collect())
		}
		if err != nil && !failing && c.ctx.Err() == nil {
			c.opts.Logger.Error("the cluster's files are out of date, and will be written again", "error", err)
		}
		failing = err != nil
	}
}

func (c *Cluster) collect() error {
	c.mu.Lock()
	c.logs.Collect(time.Now().Add(-keepDeletions))
	c.mu.Unlock()
	return c.changeShared(func() (shared.Change, bool) { return c.shared.PlanCollect(time.Now().Add(-keepSharedDeletions)) })
}

// rememberPeers stores where the other nodes are, so that a restart needs no --join.
func (c *Cluster) rememberPeers() error {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	next := c.membership
	next.Peers = map[string]netip.AddrPort{}
	maps.Copy(next.Peers, c.membership.Peers)
	for _, node := range c.directory.Nodes() {
		if node.Name != c.self.Name {
			next.Peers[node.Name] = node.Addr
		}
	}
	if maps.Equal(next.Peers, c.membership.Peers) {
		return nil
	}
	err := c.store.Remember(next)
	if err == nil {
		c.membership.Peers = next.Peers
	}
	return err
}
