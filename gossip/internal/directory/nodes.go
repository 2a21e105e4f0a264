package directory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"rouse/gossip/internal/record"
)

// Nodes returns every node that was ever heard of and has not been removed, sorted by name.
func (d *Directory) Nodes() []*NodeRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	nodes := slices.SortedFunc(maps.Values(d.nodes), func(a, b *NodeRecord) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(nodes, func(n *NodeRecord) bool { return d.removedLocked(n.Name) })
}

// Node returns a node's record, or nil if the node is unknown or has been removed.
func (d *Directory) Node(name string) *NodeRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.removedLocked(name) {
		return nil
	}
	return d.nodes[name]
}

// NodeOverride returns what operators have decided about a node, which may be nothing.
func (d *Directory) NodeOverride(name string) NodeOverride {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if override := d.overrides[name]; override != nil {
		return *override
	}
	return NodeOverride{}
}

// IsRemoved reports whether an operator has removed a node.
func (d *Directory) IsRemoved(name string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.removedLocked(name)
}

// RemovedNodes returns the names of the nodes that operators have removed.
func (d *Directory) RemovedNodes() []string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(d.overrides)), func(name string) bool { return !d.removedLocked(name) })
}

func (d *Directory) removedLocked(name string) bool {
	node := d.nodes[name]
	override := d.overrides[name]
	return node != nil && override != nil && slices.Contains(override.RemovedDisks, node.DiskID)
}

func (d *Directory) putNodeLocked(name string, value []byte) error {
	wasRemoved := d.removedLocked(name)
	err := record.DecodeInto(d.nodes, name, value, func(node *NodeRecord) error {
		node.HeardAt = time.Now()
		return checkNameMatchesKey(name, node.Name)
	})
	d.nodeChangedLocked(name, wasRemoved)
	return err
}

func (d *Directory) putOverrideLocked(name string, value []byte) error {
	wasRemoved := d.removedLocked(name)
	err := record.DecodeInto(d.overrides, name, value, nil)
	d.nodeChangedLocked(name, wasRemoved)
	return err
}

// nodeChangedLocked notes a change to a node's record or override. If the change has removed
// the node or brought it back, all of the node's machines have changed too.
func (d *Directory) nodeChangedLocked(name string, wasRemoved bool) {
	d.changes.Nodes = true
	if wasRemoved == d.removedLocked(name) {
		return
	}
	d.changes.Shared = true
	for ref, m := range d.machines {
		if ref.Host == name && m.spec != nil {
			d.machineChangedLocked(ref, m.spec.App)
		}
	}
}
