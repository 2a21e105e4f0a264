package gossip

import (
	"cmp"
	"maps"
	"net/netip"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
)

const (
	// Upkeep comes at this interval, or less often if it would take over one part
	// in upkeepShare of the time.
	upkeepInterval = time.Second
	upkeepShare    = 50
	// Deletions are kept so that a node that lags needs a delta and not everything.
	// For shared records they also beat older writes from across a partition.
	keepDeletions       = 10 * time.Minute
	keepSharedDeletions = 30 * 24 * time.Hour
	collectInterval     = time.Minute
)

func (c *Cluster) upkeepLoop() {
	collected := time.Now()
	failing := false
	for wait := upkeepInterval; tasks.Pause(c.ctx, wait); {
		began := time.Now()
		err := cmp.Or(c.rememberPeers(), c.rewrap(), c.saveCache(), c.view.Refresh(c.ctx))
		wait = max(upkeepInterval, upkeepShare*time.Since(began))
		if time.Since(collected) >= collectInterval {
			collected = time.Now()
			err = cmp.Or(err, c.collect(), c.collectTokens())
		}
		if err != nil && !failing && c.ctx.Err() == nil {
			c.opts.Logger.Error("the cluster's files are out of date, and will be written again", "error", err)
		}
		failing = err != nil
	}
}

// rememberLoop does not wait for upkeep, since a node may be killed as soon as it
// has joined. Upkeep reports a failure, and tries again.
func (c *Cluster) rememberLoop() {
	for {
		select {
		case <-c.peersChanged:
			_ = c.rememberPeers()
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Cluster) collect() error {
	c.mu.Lock()
	c.logs.Collect(time.Now().Add(-keepDeletions))
	c.mu.Unlock()
	for _, version := range c.directory.SpentRetirements(c.self.Name) {
		if err := c.writeShared(directory.Key(directory.KindRetired, version), nil); err != nil {
			return err
		}
	}
	return c.changeShared(func() (shared.Change, bool) { return c.shared.PlanCollect(time.Now().Add(-keepSharedDeletions)) })
}

// Joined reports whether the node has ever met another.
func (c *Cluster) Joined() bool {
	c.remembering.Lock()
	defer c.remembering.Unlock()
	return len(c.membership.Peers) > 0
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
	maps.DeleteFunc(next.Peers, func(name string, _ netip.AddrPort) bool { return c.directory.IsRemoved(name) })
	if maps.Equal(next.Peers, c.membership.Peers) {
		return nil
	}
	err := c.store.Remember(next)
	if err == nil {
		c.membership.Peers = next.Peers
	}
	return err
}
