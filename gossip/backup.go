package gossip

import "rouse/gossip/internal/store"

// SnapshotRecords returns a copy of cluster.db. A node that starts on an old one gets
// what it lacks from the others, deletions too.
func (c *Cluster) SnapshotRecords() ([]byte, error) { return c.store.Snapshot() }

// CheckRecords says why Open would refuse the cluster.db at path, or that there is none.
func CheckRecords(path string) error { return store.Verify(path) }
