package gossip

import (
	"fmt"
	"net/netip"

	"rouse/gossip/internal/mesh"
	"rouse/internal/model/cluster"
)

// OpenMesh makes the WireGuard interface of a node whose ports begin at port. It
// returns what the node must publish, and its own address there. From Start on, the
// tunnels follow the cluster's nodes, until Close.
func (c *Cluster) OpenMesh(port uint16) (public cluster.Mesh, bind netip.AddrPort, err error) {
	if c.mesh, err = mesh.Open(c.membership.DiskID, port, c.opts.Logger); err != nil {
		return public, bind, fmt.Errorf("open the WireGuard mesh: %w; on a network that you trust, use --mesh none", err)
	}
	c.opts.Logger.Info("the mesh is open", "interface", c.mesh.Interface, "in_kernel", c.mesh.InKernel)
	return c.mesh.Self, netip.AddrPortFrom(c.mesh.Self.Addr.Addr().WithZone(c.mesh.Interface), port), nil
}

// checkMesh refuses a cluster whose nodes could not take this one's requests.
func (c *Cluster) checkMesh(theirs hello) error {
	switch ours := c.mesh != nil; {
	case ours == theirs.Mesh:
		return nil
	case ours:
		return fmt.Errorf("node %s runs with --mesh none, and this one with wireguard: give all nodes the same", theirs.Name)
	}
	return fmt.Errorf("node %s runs with --mesh wireguard, and this one with none: give all nodes the same", theirs.Name)
}
