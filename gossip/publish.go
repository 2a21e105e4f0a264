package gossip

import (
	"sync"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/record"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// publishDelay batches the changes of one wake, and keeps gossip from competing for a core
// with the request that caused the wake.
const publishDelay = 15 * time.Millisecond

// pendingChanges holds the node's own changes that are not yet in its log. It keeps only the
// newest value of each record, so it is never larger than the node's records.
type pendingChanges struct {
	due chan struct{} // wakes publishLoop
	// loggedSpecs holds the spec that the log has for each machine, so that an unchanged spec is
	// not encoded again. It is guarded by Cluster.mu.
	loggedSpecs map[string]*machine.Spec

	mu       sync.Mutex                // guards the fields below
	values   map[string][]byte         // by record key
	statuses map[string]machine.Status // by machine id
}

func (p *pendingChanges) init() {
	p.due = make(chan struct{}, 1)
	p.loggedSpecs = map[string]*machine.Spec{}
	p.values = map[string][]byte{}
	p.statuses = map[string]machine.Status{}
}

func (p *pendingChanges) take() (values map[string][]byte, statuses map[string]machine.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	values = p.values
	statuses = p.statuses
	p.values = map[string][]byte{}
	p.statuses = map[string]machine.Status{}
	return values, statuses
}

func (p *pendingChanges) set(key string, value []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.values[key] = value
	tasks.Signal(p.due)
}

// Publish takes the newest status of one of the node's machines. It never blocks.
func (c *Cluster) Publish(status machine.Status) {
	c.pending.mu.Lock()
	defer c.pending.mu.Unlock()
	c.pending.statuses[status.ID] = status
	tasks.Signal(c.pending.due)
}

// PublishLoad takes the newest load of one of the node's machines. It never blocks.
func (c *Cluster) PublishLoad(id string, load cluster.Load) {
	var value []byte
	if load != (cluster.Load{}) {
		value = record.Encode(load)
	}
	c.pending.set(record.Key(directory.KindLoad, id), value)
}

// PublishVolume takes the newest state of one of the node's volumes. It never blocks.
func (c *Cluster) PublishVolume(volume machine.Volume) {
	var value []byte
	if volume.State != machine.Destroyed {
		value = record.Encode(volume)
	}
	c.pending.set(record.Key(directory.KindVolume, volume.ID), value)
}

// publishNode writes the node's own record to its log at once.
func (c *Cluster) publishNode(node cluster.Node) {
	c.node = node
	value := record.Encode(directory.NodeRecord{Node: node, BootID: c.self.BootID, DiskID: c.Disk(), KnowsFloors: true})
	c.pending.set(record.Key(directory.KindNode, node.Name), value)
	c.flush()
}

func (c *Cluster) publishLoop() {
	for {
		select {
		case <-c.pending.due:
		case <-c.ctx.Done():
		}
		if !tasks.Pause(c.ctx, publishDelay) {
			return
		}
		c.flush()
	}
}

// flush writes the pending changes to the node's log, which shows them in its own view and
// queues them for the other nodes.
func (c *Cluster) flush() {
	c.mu.Lock()
	values, statuses := c.pending.take()
	for key, value := range values {
		c.writeLocked(key, value)
	}
	for id, status := range statuses {
		c.writeMachineLocked(id, status)
	}
	c.updateChecksumLocked()
	c.mu.Unlock()
	c.notify()
}

func (c *Cluster) writeMachineLocked(id string, status machine.Status) {
	if status.State == machine.Destroyed {
		delete(c.pending.loggedSpecs, id)
		for _, kind := range []string{directory.KindSpec, directory.KindCondition, directory.KindLoad} {
			c.writeLocked(record.Key(kind, id), nil)
		}
		return
	}
	if c.pending.loggedSpecs[id] != status.Spec {
		c.pending.loggedSpecs[id] = status.Spec
		c.writeLocked(record.Key(directory.KindSpec, id), record.Encode(status.Spec))
		c.directory.ReuseSpec(c.self.Name, status.Spec)
	}
	c.writeLocked(record.Key(directory.KindCondition, id), record.Encode(status.Condition()))
}

func (c *Cluster) writeLocked(key string, value []byte) {
	rumour, changed := c.logs.Write(key, value, time.Now())
	if changed && c.network != nil {
		c.outbox.addRumour(rumour)
	}
}
