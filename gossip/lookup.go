package gossip

import (
	"context"

	"rouse/gossip/internal/directory"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Peers returns every node that the cluster has had, this one too, by name.
func (c *Cluster) Peers() (peers []cluster.Member) {
	for _, node := range c.directory.Nodes() {
		peers = append(peers, c.memberOf(node))
	}
	return peers
}

// Peer returns one node.
func (c *Cluster) Peer(name string) (cluster.Member, bool) {
	node := c.directory.Node(name)
	if node == nil {
		return cluster.Member{}, false
	}
	return c.memberOf(node), true
}

func (c *Cluster) memberOf(node *directory.NodeRecord) cluster.Member {
	p := cluster.Member{Node: node.Node, Alive: true, HeardAt: node.HeardAt, Cordoned: c.directory.NodeOverride(node.Name).Cordoned}
	if node.Name != c.self.Name {
		p.Alive, p.RoundTrip = c.members.Alive(node.Name, node.BootID), c.roundTrips.to(node.Name)
		p.NoTunnel = c.mesh != nil && !c.mesh.Reaches(node.Mesh)
	}
	return p
}

// App returns an app.
func (c *Cluster) App(name string) (cluster.App, error) {
	app, ok := c.directory.App(name)
	if !ok {
		return app, machine.Errorf(machine.ErrNotFound, "Could not find App %q", name)
	}
	return app, nil
}

// Apps returns every app, sorted by name.
func (c *Cluster) Apps() []cluster.App { return c.directory.Apps() }

// Machines returns an app's machines, oldest first.
func (c *Cluster) Machines(app string) []cluster.Listing { return c.directory.Machines(app) }

// Volumes returns an app's volumes, oldest first.
func (c *Cluster) Volumes(app string) []machine.Volume { return c.directory.Volumes(app) }

// AllMachines returns every machine, in no order.
func (c *Cluster) AllMachines() []cluster.Listing { return c.directory.AllMachines() }

// Machine returns the machine with the given id.
func (c *Cluster) Machine(id string) (cluster.Listing, bool) {
	return c.directory.Machine(directory.Ref{Name: id})
}

// Departed returns a machine with auto_destroy that has gone within machine.Afterlife.
func (c *Cluster) Departed(id string) (cluster.Listing, bool) { return c.directory.Tombstone(id) }

// Query runs read-only SQL on the view.
func (c *Cluster) Query(ctx context.Context, query string) (cluster.QueryResult, error) {
	c.flush()
	return c.view.Query(ctx, query)
}

// notify returns once the observer has been told of every change so far.
func (c *Cluster) notify(membersChanged bool) {
	c.notifyMu.Lock()
	defer c.notifyMu.Unlock()
	changes := c.directory.TakeChanges()
	c.view.MarkStale(changes)
	if changes.Nodes || membersChanged {
		peers := c.Peers()
		if c.mesh != nil {
			c.mesh.SetPeers(peers)
		}
		c.observer.SetPeers(peers)
	}
	if changes.Nodes {
		tasks.Signal(c.peersChanged)
	}
	for hostname := range changes.Domains {
		if d, found := c.Domain(hostname); found {
			c.observer.SetDomain(d)
		} else {
			c.observer.RemoveDomain(hostname)
		}
	}
	for app := range changes.Apps {
		c.observer.SetMachines(app, c.directory.Machines(app))
	}
}
