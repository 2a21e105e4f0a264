package gossip

import "rouse/gossip/internal/store"

// SnapshotRecords returns a copy of cluster.db. A node that starts on an old one gets
// what it lacks from the others, deletions too.
func (c *Cluster) SnapshotRecords() ([]byte, error) { return c.store.Snapshot() }

// CheckRecords says why Open would refuse the cluster.db at path, or that there is none.
func CheckRecords(path string) error { return store.Verify(path) }

// Disk returns the id that the node's cluster.db was made with.
func (c *Cluster) Disk() string { return c.membership.DiskID }

// OwnerOf returns the node's name and the Disk in a sound cluster.db.
func OwnerOf(path string) (name, disk string, err error) {
	file, _, membership, err := store.Open(path)
	if err != nil {
		return "", "", err
	}
	return membership.Name, membership.DiskID, file.Close()
}
