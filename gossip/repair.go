package gossip

import (
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

const (
	// gapGrace lets a rumour that was overtaken arrive from across the world, and positionGrace
	// one that was sent with the announcement.
	gapGrace      = 300 * time.Millisecond
	positionGrace = 10 * time.Millisecond
	maxPulls      = 4
)

// repairRequest is a reason to pull from a peer.
type repairRequest struct {
	// topic keeps a node from asking many peers for the same thing.
	topic string
	from  peer.Target
	// onlyOrigin, if set, is the one log that is wanted.
	onlyOrigin string
	// It waits for after, and the next need of its topic for rest once it has pulled.
	delay, cooldown time.Duration
	// doneLocked is called with Cluster.mu held.
	doneLocked func() bool
}

// repairQueue runs one goroutine for each topic that has a need. There are two topics
// for each node, and two more.
type repairQueue struct {
	slots chan struct{} // one token for each pull under way

	mu   sync.Mutex
	next map[string]*repairRequest // an entry for each goroutine, with its next need or nil
}

func (r *repairQueue) init() {
	r.slots, r.next = make(chan struct{}, maxPulls), map[string]*repairRequest{}
}

func (r *repairQueue) take(topic string) *repairRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.next[topic]
	r.next[topic] = nil
	if n == nil {
		delete(r.next, topic)
	}
	return n
}

func (r *repairQueue) backlogged() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.next) > 8*maxPulls
}

// scheduleRepair sees to a need in the background. A later one of its topic replaces it.
func (c *Cluster) scheduleRepair(n repairRequest) {
	if c.isRepaired(&n) {
		return
	}
	c.repairs.mu.Lock()
	defer c.repairs.mu.Unlock()
	_, running := c.repairs.next[n.topic]
	c.repairs.next[n.topic] = &n
	if running {
		return
	}
	c.tasks.Go(func() {
		for next := c.repairs.take(n.topic); next != nil && tasks.Pause(c.ctx, next.delay); next = c.repairs.take(n.topic) {
			if c.runRepair(next) {
				tasks.Pause(c.ctx, next.cooldown)
			}
		}
	})
}

func (c *Cluster) isRepaired(n *repairRequest) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return n.doneLocked()
}

func (c *Cluster) runRepair(n *repairRequest) (pulled bool) {
	c.repairs.slots <- struct{}{} // every pull has a deadline, and ends with c.ctx
	defer func() { <-c.repairs.slots }()
	if c.isRepaired(n) {
		return false
	}
	only := n.onlyOrigin
	if c.repairs.backlogged() {
		only = "" // as after a partition, when one pull of everything meets them all
	}
	if err := c.pull(c.ctx, n.from, only); err != nil {
		c.opts.Logger.Debug("a repair failed, and a later ping will bring another", "error", err)
	}
	return true
}
