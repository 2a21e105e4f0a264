package gossip

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/netip"
)

// A node saves its own name, its disk id and its peers' addresses in cluster.db, so that a
// restart needs no --join.

// Disk returns the random id that the node's cluster.db was created with.
func (c *Cluster) Disk() string { return c.membership.DiskID }

// Joined reports whether the node has ever met another node.
func (c *Cluster) Joined() bool { return c.savedPeerCount() > 0 }

func (c *Cluster) savedPeerCount() int {
	c.membershipMu.Lock()
	defer c.membershipMu.Unlock()
	return len(c.membership.Peers)
}

// saveNodeName stores the node's name, and a disk id if the file is new. It refuses to rename a
// node that has joined a cluster: no node could withdraw the records under the old name, so
// every machine would be listed twice.
func (c *Cluster) saveNodeName() error {
	saved := c.membership
	if saved.Name == c.opts.Name {
		return nil
	}
	if len(saved.Peers) > 0 {
		return fmt.Errorf("the cluster knows the node in %s as %s, and not %s: pass --name %[2]s",
			c.opts.Dir, saved.Name, c.opts.Name)
	}
	c.membership.Name = c.opts.Name
	if saved.DiskID == "" {
		c.membership.DiskID = rand.Text()
	}
	return c.store.SaveMembership(c.membership)
}

// savePeersLoop saves a new peer without waiting for maintenanceLoop, since a node may be
// killed as soon as it has joined.
func (c *Cluster) savePeersLoop() {
	for {
		select {
		case <-c.peersChanged:
			_ = c.savePeers() // maintenanceLoop tries again, and logs a failure
		case <-c.ctx.Done():
			return
		}
	}
}

// savePeers stores the addresses of the other nodes, if any has changed.
func (c *Cluster) savePeers() error {
	c.membershipMu.Lock()
	defer c.membershipMu.Unlock()
	peers := map[string]netip.AddrPort{}
	maps.Copy(peers, c.membership.Peers)
	for _, node := range c.directory.Nodes() {
		if node.Name != c.self.Name {
			peers[node.Name] = node.Addr
		}
	}
	maps.DeleteFunc(peers, func(name string, _ netip.AddrPort) bool { return c.directory.IsRemoved(name) })
	if maps.Equal(peers, c.membership.Peers) {
		return nil
	}
	updated := c.membership
	updated.Peers = peers
	if err := c.store.SaveMembership(updated); err != nil {
		return err
	}
	c.membership.Peers = peers
	return nil
}

func (c *Cluster) seesEverySavedPeer() bool {
	c.membershipMu.Lock()
	missing := maps.Clone(c.membership.Peers)
	c.membershipMu.Unlock()
	for _, m := range c.members.Others() {
		delete(missing, m.Name)
	}
	return len(missing) == 0
}

// MayLackMachinesOf reports whether an app exists, and may have machines on a host that this node has
// not heard from since its restart. The cache of such a host's log can be behind.
func (c *Cluster) MayLackMachinesOf(app string) bool {
	if !c.catchingUp.Load() {
		return false
	}
	_, exists := c.directory.App(app)
	return exists
}
