package gossip

import "rouse/internal/base/tasks"

// notify returns once the observer has been told of every change to the records so far.
func (c *Cluster) notify() { c.notifyChanges(false) }

// notifyMembers is notify for when a node has also come alive or died, which changes no record.
func (c *Cluster) notifyMembers() { c.notifyChanges(true) }

func (c *Cluster) notifyChanges(membersChanged bool) {
	c.notifyMu.Lock()
	defer c.notifyMu.Unlock()
	changes := c.directory.TakeChanges()
	c.view.MarkStale(changes)
	if changes.Nodes || membersChanged {
		peers := c.Peers()
		if c.mesh != nil {
			c.mesh.SetPeers(peers)
		}
		c.observer.SetPeers(peers)
	}
	if changes.Nodes {
		tasks.Signal(c.peersChanged)
	}
	for hostname := range c.catalog.TakeChangedDomains() {
		if domain, found := c.Domain(hostname); found {
			c.observer.SetDomain(domain)
		} else {
			c.observer.RemoveDomain(hostname)
		}
	}
	records, wantsRecords := c.observer.(RecordObserver)
	for app := range changes.Apps {
		if wantsRecords {
			records.SetAppRecord(app, c.AppRecord(app))
		}
		c.observer.SetMachines(app, c.directory.Machines(app))
	}
}
