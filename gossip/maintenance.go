package gossip

import (
	"cmp"
	"maps"
	"net/netip"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
)

const (
	// Upkeep comes at this interval, or less often if it would take over one part
	// in maintenanceRatio of the time.
	maintenanceInterval = time.Second
	maintenanceRatio    = 50
	// Deletions are kept so that a node that lags needs a delta and not everything.
	// For shared records they also beat older writes from across a partition.
	logTombstoneTTL    = 10 * time.Minute
	sharedTombstoneTTL = 30 * 24 * time.Hour
	collectInterval    = time.Minute
)

func (c *Cluster) maintenanceLoop() {
	collected := time.Now()
	failing := false
	for wait := maintenanceInterval; tasks.Pause(c.ctx, wait); {
		began := time.Now()
		err := cmp.Or(c.savePeers(), c.rewrap(), c.saveCache(), c.view.Refresh(c.ctx))
		wait = max(maintenanceInterval, maintenanceRatio*time.Since(began))
		if time.Since(collected) >= collectInterval {
			collected = time.Now()
			err = cmp.Or(err, c.collectGarbage(), c.catalog.CollectExpiredTokens())
		}
		if err != nil && !failing && c.ctx.Err() == nil {
			c.opts.Logger.Error("the cluster's files are out of date, and will be written again", "error", err)
		}
		failing = err != nil
	}
}

// savePeersLoop does not wait for upkeep, since a node may be killed as soon as it
// has joined. Upkeep reports a failure, and tries again.
func (c *Cluster) savePeersLoop() {
	for {
		select {
		case <-c.peersChanged:
			_ = c.savePeers()
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Cluster) collectGarbage() error {
	c.mu.Lock()
	c.logs.Collect(time.Now().Add(-logTombstoneTTL))
	c.mu.Unlock()
	for _, version := range c.directory.CompletedRetirements(c.self.Name) {
		if err := c.writeShared(map[string][]byte{record.Key(directory.KindRetirement, version): nil}); err != nil {
			return err
		}
	}
	return c.changeShared(func() (shared.Change, bool) { return c.shared.PlanCollect(time.Now().Add(-sharedTombstoneTTL)) })
}

func (c *Cluster) savedPeerCount() int {
	c.membershipMu.Lock()
	defer c.membershipMu.Unlock()
	return len(c.membership.Peers)
}

// Joined reports whether the node has ever met another.
func (c *Cluster) Joined() bool {
	c.membershipMu.Lock()
	defer c.membershipMu.Unlock()
	return len(c.membership.Peers) > 0
}

// savePeers stores where the other nodes are, so that a restart needs no --join.
func (c *Cluster) savePeers() error {
	c.membershipMu.Lock()
	defer c.membershipMu.Unlock()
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
	err := c.store.SaveMembership(next)
	if err == nil {
		c.membership.Peers = next.Peers
	}
	return err
}
