package gossip

import (
	"context"
	"slices"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
	"rouse/gossip/internal/shared"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Cordon keeps new machines off a host. With false, it lets the host take machines again.
func (c *Cluster) Cordon(ctx context.Context, name string, cordoned bool) error {
	return c.updateOverride(ctx, name, func(_ *directory.NodeRecord, override *directory.NodeOverride) {
		override.Cordoned = cordoned
	})
}

// Remove drops a node and its machines from every view for good. A node with a new data
// directory can use the name again.
func (c *Cluster) Remove(ctx context.Context, name string) error {
	return c.updateOverride(ctx, name, func(node *directory.NodeRecord, override *directory.NodeOverride) {
		override.Cordoned = false
		override.RemovedDisks = append(slices.Clone(override.RemovedDisks), node.DiskID)
	})
}

// Removed reports whether this node has been removed.
func (c *Cluster) Removed() bool { return c.directory.IsRemoved(c.self.Name) }

// Retire gives up a machine whose host cannot be asked to destroy it. The host acts on the
// retirement when it is back.
func (c *Cluster) Retire(ctx context.Context, m cluster.Listing) error {
	retirement := directory.Retirement{Host: m.Host, Machine: m.ID}
	return c.publishShared(ctx, record.Key(directory.KindRetirement, m.Version), record.Encode(retirement))
}

// updateOverride reads, updates and writes a node's override, with no other shared write in between.
func (c *Cluster) updateOverride(
	ctx context.Context, name string, update func(*directory.NodeRecord, *directory.NodeOverride),
) error {
	node := c.directory.Node(name)
	if node == nil {
		return machine.Errorf(machine.ErrNotFound, "there is no node %q: see `rouse hosts`", name)
	}
	err := c.changeShared(func() (shared.Change, bool) {
		override := c.directory.NodeOverride(name)
		update(node, &override)
		return c.planWrite(record.Key(directory.KindNodeOverride, name), record.Encode(override)), true
	})
	c.notify()
	if err != nil {
		return err
	}
	return c.awaitCopy(ctx)
}
