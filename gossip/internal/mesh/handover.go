package mesh

import (
	"errors"
	"log/slog"
	"time"

	"rouse/internal/base/sockets"
	"rouse/internal/model/cluster"
)

// In an upgrade the interface, its key and its address stay, so the connections in the tunnels do too.
// The earlier process runs the device until its successor serves: it calls Release, and the successor Attach.

// tunName is the name of wireguard-go's interface in a sockets.Set.
const tunName = "mesh"

// Identity is what a successor needs in order to take the interface over. It travels between the two processes.
type Identity struct {
	Self       cluster.Mesh `json:"self"`
	PrivateKey []byte       `json:"private_key"`
	InKernel   bool         `json:"in_kernel"`
}

// Identity returns the argument for the successor's Inherit.
func (m *Mesh) Identity() Identity { return Identity{m.Self, m.private[:], m.InKernel} }

// Inherit is Open for a successor. The Mesh does nothing until Attach.
func Inherit(disk string, identity Identity, kept *sockets.Set, logger *slog.Logger) *Mesh {
	m := newMesh(disk, identity, kept, logger)
	m.tun = kept.Take(tunName)
	m.planner.inheritedAt = time.Now()
	return m
}

// Attach runs the device, which the predecessor has released.
func (m *Mesh) Attach() error {
	device, err := attachDevice(m.Interface, m.tun, m.sockets, m.logger)
	if err != nil {
		return err
	}
	return m.run(device)
}

// Release is Close that leaves the interface to a successor, which has a copy of its descriptor.
func (m *Mesh) Release() error {
	m.cancel()
	m.running.Wait()
	if m.InKernel {
		return m.control.Close()
	}
	return errors.Join(m.control.Close(), m.device.Close())
}
