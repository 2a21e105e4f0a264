package gossip

import (
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

const (
	// gapGrace lets a rumour that was overtaken arrive from across the world, and markGrace
	// one that was sent with the announcement.
	gapGrace  = 300 * time.Millisecond
	markGrace = 10 * time.Millisecond
	maxPulls  = 4
)

// need is a reason to pull from a peer.
type need struct {
	// topic keeps a node from asking many peers for the same thing.
	topic string
	from  peer.Target
	// only, if set, is the one log that is wanted.
	only string
	// It waits for after, and the next need of its topic for rest once it has pulled.
	after, rest time.Duration
	// metLocked is called with Cluster.mu held.
	metLocked func() bool
}

// repairs runs one goroutine for each topic that has a need. There are two topics
// for each node, and two more.
type repairs struct {
	slots chan struct{} // one token for each pull under way

	mu   sync.Mutex
	next map[string]*need // an entry for each goroutine, with its next need or nil
}

func (r *repairs) init() { r.slots, r.next = make(chan struct{}, maxPulls), map[string]*need{} }

func (r *repairs) take(topic string) *need {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.next[topic]
	r.next[topic] = nil
	if n == nil {
		delete(r.next, topic)
	}
	return n
}

func (r *repairs) crowded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.next) > 8*maxPulls
}

// repair sees to a need in the background. A later one of its topic replaces it.
func (c *Cluster) repair(n need) {
	if c.met(&n) {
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
		for next := c.repairs.take(n.topic); next != nil && tasks.Pause(c.ctx, next.after); next = c.repairs.take(n.topic) {
			if c.meet(next) {
				tasks.Pause(c.ctx, next.rest)
			}
		}
	})
}

func (c *Cluster) met(n *need) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return n.metLocked()
}

func (c *Cluster) meet(n *need) (pulled bool) {
	c.repairs.slots <- struct{}{} // every pull has a deadline, and ends with c.ctx
	defer func() { <-c.repairs.slots }()
	if c.met(n) {
		return false
	}
	only := n.only
	if c.repairs.crowded() {
		only = "" // as after a partition, when one pull of everything meets them all
	}
	if err := c.pull(c.ctx, n.from, only); err != nil {
		c.opts.Logger.Debug("a repair failed, and a later ping will bring another", "error", err)
	}
	return true
}
