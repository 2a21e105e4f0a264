package gossip

import "rouse/gossip/internal/mesh"

// Identity is what a node keeps through an upgrade, so that the other nodes take its new process for
// the old one, and close no link. It travels between the two processes, and holds a private key.
type Identity struct {
	BootID string         `json:"boot"`
	Mesh   *mesh.Identity `json:"mesh,omitempty"`
}

// HandOver is Close without a Leave before it, for a node whose successor is about to open the
// directory. The mesh goes on until ReleaseMesh.
func (c *Cluster) HandOver() (Identity, error) {
	identity := Identity{BootID: c.self.BootID}
	if c.mesh != nil {
		identity.Mesh = new(c.mesh.Identity())
	}
	return identity, c.closeAllButMesh()
}

// ReleaseMesh follows HandOver once the successor serves.
func (c *Cluster) ReleaseMesh() error {
	if c.mesh == nil {
		return nil
	}
	return c.mesh.Release()
}

// AttachMesh is the successor's answer to ReleaseMesh.
func (c *Cluster) AttachMesh() error {
	if c.mesh == nil {
		return nil
	}
	return c.mesh.Attach()
}
