package gossip

import (
	"cmp"
	"slices"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
)

const (
	// The pause after each round of maintenance is maintenanceInterval, or maintenanceRatio
	// times as long as the round took if that is longer.
	maintenanceInterval = time.Second
	maintenanceRatio    = 50
	collectInterval     = time.Minute

	// A deletion leaves a tombstone, so that a node that lags needs only a delta and not all
	// the records. The tombstone of a shared record also overrides older writes that arrive
	// when a partition heals.
	logTombstoneTTL    = 10 * time.Minute
	sharedTombstoneTTL = 30 * 24 * time.Hour
)

// maintenanceLoop keeps the node's files up to date, and collects garbage. A step that fails
// does not keep the others from running, and only the first of a series of failures is logged.
func (c *Cluster) maintenanceLoop() {
	collectedAt := time.Now()
	failing := false
	pause := maintenanceInterval
	for tasks.Pause(c.ctx, pause) {
		began := time.Now()
		err := c.updateFiles()
		pause = max(maintenanceInterval, maintenanceRatio*time.Since(began))
		if time.Since(collectedAt) >= collectInterval {
			collectedAt = time.Now()
			garbageErr := c.collectGarbage()
			tokensErr := c.catalog.CollectExpiredTokens()
			err = cmp.Or(err, garbageErr, tokensErr, c.store.Reserve())
		}
		if err != nil && !failing && c.ctx.Err() == nil {
			c.opts.Logger.Error("the cluster's files are out of date, and will be written again", "error", err)
		}
		failing = err != nil
	}
}

func (c *Cluster) updateFiles() error {
	peersErr := c.savePeers()
	rewrapErr := c.rewrap()
	cacheErr := c.saveCache()
	viewErr := c.view.Refresh(c.ctx)
	return cmp.Or(peersErr, rewrapErr, cacheErr, viewErr)
}

// collectGarbage drops old tombstones and clock entries, the machines of removed nodes, and the
// retirements that this host has carried out.
func (c *Cluster) collectGarbage() error {
	before := time.Now().Add(-sharedTombstoneTTL)
	c.mu.Lock()
	c.logs.Collect(time.Now().Add(-logTombstoneTTL))
	for _, name := range c.directory.RemovedNodes() {
		// Until then, a write from the other side of a partition may undo the removal.
		if c.shared.WrittenBefore(record.Key(directory.KindNodeOverride, name), before) {
			c.logs.Purge(name, record.Key(directory.KindNode, name)) // that record says which disk was removed
		}
	}
	c.mu.Unlock()
	for _, version := range c.directory.CompletedRetirements(c.self.Name) {
		deletion := map[string][]byte{record.Key(directory.KindRetirement, version): nil}
		if err := c.writeShared(deletion); err != nil {
			return err
		}
	}
	err := c.changeShared(func() (shared.Change, bool) { return c.shared.PlanCollect(before) })
	if err != nil || !c.allKnowFloors() {
		return err
	}
	return c.changeShared(func() (shared.Change, bool) { return c.shared.PlanFold(before) })
}

// allKnowFloors reports whether every node of the cluster, alive or not, understands a clock's floors.
func (c *Cluster) allKnowFloors() bool {
	nodes := c.directory.Nodes()
	return len(nodes) > c.savedPeerCount() && !slices.ContainsFunc(nodes, func(n *directory.NodeRecord) bool { return !n.KnowsFloors })
}
