package gossip

import "rouse/gossip/internal/store"

// SnapshotRecords returns a copy of cluster.db. A node that starts on an old copy gets what it
// lacks from the other nodes, including deletions.
func (c *Cluster) SnapshotRecords() ([]byte, error) { return c.store.Snapshot() }

// CheckRecords returns an error if there is no cluster.db at path, or if Open would refuse it.
func CheckRecords(path string) error { return store.Verify(path) }

// OwnerOf returns the node's name and disk id from a cluster.db that has passed CheckRecords.
func OwnerOf(path string) (name, disk string, err error) {
	file, _, membership, err := store.Open(path)
	if err != nil {
		return "", "", err
	}
	return membership.Name, membership.DiskID, file.Close()
}
