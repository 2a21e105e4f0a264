package gossip

import (
	"fmt"
	"net/netip"

	"rouse/gossip/internal/mesh"
	"rouse/internal/model/cluster"
)

// OpenMesh creates the WireGuard interface of a node whose ports begin at port. It returns what
// the node must publish about the mesh, and the address inside the mesh that it should listen on.
// From Start until Close, the Cluster keeps a tunnel to every other node.
func (c *Cluster) OpenMesh(port uint16) (public cluster.Mesh, bind netip.AddrPort, err error) {
	if inherited := c.opts.Inherited; inherited != nil && inherited.Mesh != nil {
		c.mesh = mesh.Inherit(c.Disk(), *inherited.Mesh, c.opts.Sockets, c.opts.Logger)
	} else {
		c.mesh, err = mesh.Open(c.Disk(), port, c.opts.Sockets, c.opts.Logger)
	}
	if err != nil {
		return public, bind, fmt.Errorf("open the WireGuard mesh: %w; on a network that you trust, use --mesh none", err)
	}
	c.opts.Logger.Info("the mesh is open", "interface", c.mesh.Interface, "in_kernel", c.mesh.InKernel)
	addr := c.mesh.Self.Addr.Addr().WithZone(c.mesh.Interface)
	return c.mesh.Self, netip.AddrPortFrom(addr, port), nil
}

// checkMesh returns an error if only one of this node and a peer uses the mesh, since no request
// could pass between them.
func (c *Cluster) checkMesh(theirs hello) error {
	switch {
	case c.mesh != nil && !theirs.Mesh:
		return fmt.Errorf("node %s runs with --mesh none, and this one with wireguard: give all nodes the same", theirs.Name)
	case c.mesh == nil && theirs.Mesh:
		return fmt.Errorf("node %s runs with --mesh wireguard, and this one with none: give all nodes the same", theirs.Name)
	}
	return nil
}
