package gossip

import (
	"context"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/shared"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Cordon keeps new machines off a host, or with false lets it take them again.
func (c *Cluster) Cordon(ctx context.Context, name string, cordoned bool) error {
	return c.updateOverride(ctx, name, func(_ *directory.NodeRecord, r *directory.NodeOverride) { r.Cordoned = cordoned })
}

// Remove drops a node and its machines from every view for good. Its name can be
// used again by a node with a new directory.
func (c *Cluster) Remove(ctx context.Context, name string) error {
	return c.updateOverride(ctx, name, func(node *directory.NodeRecord, r *directory.NodeOverride) {
		r.Cordoned = false
		r.RemovedDisks = append(r.RemovedDisks[:len(r.RemovedDisks):len(r.RemovedDisks)], node.DiskID)
	})
}

// Retire gives up a machine whose host cannot be asked to destroy it.
func (c *Cluster) Retire(ctx context.Context, m cluster.Listing) error {
	return c.share(ctx, directory.Key(directory.KindRetirement, m.Version), directory.Encode(directory.Retirement{Host: m.Host, Machine: m.ID}))
}

// Removed reports whether this node has been removed.
func (c *Cluster) Removed() bool { return c.directory.IsRemoved(c.self.Name) }

func (c *Cluster) updateOverride(ctx context.Context, name string, change func(*directory.NodeRecord, *directory.NodeOverride)) error {
	node := c.directory.Node(name)
	if node == nil {
		return machine.Errorf(machine.ErrNotFound, "there is no node %q: see `rouse hosts`", name)
	}
	err := c.changeShared(func() (shared.Change, bool) {
		ruling := c.directory.NodeOverride(name)
		change(node, &ruling)
		return c.planWrite(directory.Key(directory.KindNodeOverride, name), directory.Encode(ruling)), true
	})
	c.notify(false)
	if err != nil {
		return err
	}
	return c.awaitCopy(ctx)
}
