package gossip

import (
	"context"
	"time"

	"rouse/gossip/internal/mesh"
)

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

// rejoinBriefly is join for a successor. Visitors are waiting, and its view is fresh from its
// predecessor, so it waits only a moment for nodes that are slow to answer.
func (c *Cluster) rejoinBriefly(context.Context) error {
	const patience = time.Second
	joined := make(chan struct{})
	c.tasks.Go(func() {
		defer close(joined)
		if err := c.join(c.ctx); err != nil {
			c.opts.Logger.Warn("the cluster was not rejoined: serving alone, and trying again", "error", err)
		}
	})
	select {
	case <-joined:
	case <-time.After(patience):
	}
	return nil
}
