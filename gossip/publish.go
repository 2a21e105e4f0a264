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

// publishDelay lets the changes of one wake go out as one, and keeps gossip from
// competing for a core with the request that the wake is for.
const publishDelay = 15 * time.Millisecond

// pendingChanges is the node's changes that are not yet in its log. It holds only the
// newest of each, so it is no larger than the node's records.
type pendingChanges struct {
	due chan struct{} // gets a token with each change
	// specs, guarded by Cluster.mu, holds those in the log, to save encoding them again.
	specs map[string]*machine.Spec

	mu       sync.Mutex // guards the rest
	values   map[string][]byte
	statuses map[string]machine.Status
}

func (p *pendingChanges) init() {
	p.due, p.specs = make(chan struct{}, 1), map[string]*machine.Spec{}
	p.take()
}

func (p *pendingChanges) take() (map[string][]byte, map[string]machine.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	values := p.values
	statuses := p.statuses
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

// flush puts the pending changes into the node's log and its own view.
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
		delete(c.pending.specs, id)
		for _, kind := range []string{directory.KindSpec, directory.KindCondition, directory.KindLoad} {
			c.writeLocked(record.Key(kind, id), nil)
		}
		return
	}
	if c.pending.specs[id] != status.Spec {
		c.pending.specs[id] = status.Spec
		c.writeLocked(record.Key(directory.KindSpec, id), record.Encode(status.Spec))
		c.directory.ReuseSpec(c.self.Name, status.Spec)
	}
	c.writeLocked(record.Key(directory.KindCondition, id), record.Encode(status.Condition()))
}

func (c *Cluster) writeLocked(key string, value []byte) {
	if rumour, changed := c.logs.Write(key, value, time.Now()); changed && c.network != nil {
		c.outbox.addRumour(rumour)
	}
}
