package gossip

import (
	"slices"
	"sync"
	"time"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

// A repair is a pull that a node makes when a packet shows that it lacks something. The node
// first waits briefly, because what it lacks may still be on its way.
const (
	// gapGrace lets a rumour that was overtaken by a later one arrive from across the world.
	gapGrace = 300 * time.Millisecond
	// positionGrace lets a rumour arrive that was sent together with the announced position.
	positionGrace = 10 * time.Millisecond
	// checksumGrace lets the rumours that are on their way settle a difference in checksums.
	checksumGrace = 50 * time.Millisecond
	// In a large and busy cluster the checksums are never equal, and a full digest has an entry
	// for each node. A cooldown that grows with the cluster keeps a node's cost for such pulls constant.
	cooldownPerNode = 5 * time.Millisecond

	maxConcurrentPulls = 4
	// With more topics than maxBacklog waiting, as after a partition, a repair pulls every log.
	// That one pull completes the other repairs too.
	maxBacklog = 8 * maxConcurrentPulls
)

// repairRequest is a reason to pull from a peer.
type repairRequest struct {
	// topic says what is missing. Requests with the same topic run one at a time, and only the
	// newest waits, so that a node does not ask many peers for the same thing.
	topic string
	from  peer.Target
	// onlyOrigin, if set, names the one log to pull. Shared records come with every pull.
	onlyOrigin string
	// delay is the wait before the pull, and cooldown the wait after it, before the topic's next request.
	delay, cooldown time.Duration
	// doneLocked reports whether the pull is no longer needed. It is called with Cluster.mu held.
	doneLocked func() bool
}

// repairLogs pulls each log that this node does not have up to the given position.
func (c *Cluster) repairLogs(from peer.Target, positions []hostlog.Position, topicPrefix string, grace time.Duration) {
	for _, position := range positions {
		c.scheduleRepair(repairRequest{
			topic:      topicPrefix + position.Origin,
			from:       from,
			onlyOrigin: position.Origin,
			delay:      grace,
			doneLocked: func() bool { return c.logs.Has(position) },
		})
	}
}

// repairShared pulls the shared records, unless this node has the announced write.
func (c *Cluster) repairShared(from peer.Target, announced shared.Clock) {
	c.scheduleRepair(repairRequest{
		topic:      "shared",
		from:       from,
		onlyOrigin: from.Name, // which keeps the digest small
		doneLocked: func() bool { return c.shared.Digest().Seen.Covers(announced) },
	})
}

// repairChecksum pulls everything that this node lacks, unless the peer's checksum is that of
// one of this node's recent states.
func (c *Cluster) repairChecksum(from peer.Target, theirs uint64) {
	c.scheduleRepair(repairRequest{
		topic:      "checksum",
		from:       from,
		delay:      checksumGrace,
		cooldown:   cooldownPerNode * time.Duration(len(c.members.Others())),
		doneLocked: func() bool { return slices.Contains(c.checksums[:], theirs) },
	})
}

// scheduleRepair runs a request in the background, on one goroutine for each topic.
func (c *Cluster) scheduleRepair(r repairRequest) {
	if c.isRepaired(&r) {
		return
	}
	hasWorker := c.repairs.put(&r)
	if !hasWorker {
		c.tasks.Go(func() { c.repairWorker(r.topic) })
	}
}

func (c *Cluster) repairWorker(topic string) {
	for {
		r := c.repairs.take(topic)
		if r == nil || !tasks.Pause(c.ctx, r.delay) {
			return
		}
		pulled := c.runRepair(r)
		if pulled {
			tasks.Pause(c.ctx, r.cooldown)
		}
	}
}

func (c *Cluster) isRepaired(r *repairRequest) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return r.doneLocked()
}

func (c *Cluster) runRepair(r *repairRequest) (pulled bool) {
	c.repairs.slots <- struct{}{} // this wait ends, since every pull has a deadline and ends with c.ctx
	defer func() { <-c.repairs.slots }()
	if c.isRepaired(r) {
		return false
	}
	onlyOrigin := r.onlyOrigin
	if c.repairs.backlogged() {
		onlyOrigin = ""
	}
	if err := c.pull(c.ctx, r.from, onlyOrigin); err != nil {
		c.opts.Logger.Debug("a repair failed, and a later ping will start another", "error", err)
	}
	return true
}

// repairQueue holds the waiting request of each topic. It is bounded, since there are two
// topics for each node, and two more.
type repairQueue struct {
	slots chan struct{} // a semaphore for the pulls under way

	mu sync.Mutex
	// next has an entry for each topic that has a worker: the waiting request, or nil.
	next map[string]*repairRequest
}

func (q *repairQueue) init() {
	q.slots = make(chan struct{}, maxConcurrentPulls)
	q.next = map[string]*repairRequest{}
}

// put replaces the waiting request of r's topic. If the topic has no worker, the caller must start one.
func (q *repairQueue) put(r *repairRequest) (hasWorker bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, hasWorker = q.next[r.topic]
	q.next[r.topic] = r
	return hasWorker
}

// take removes and returns a topic's waiting request. If it returns nil, the worker must end.
func (q *repairQueue) take(topic string) *repairRequest {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.next[topic]
	q.next[topic] = nil
	if r == nil {
		delete(q.next, topic)
	}
	return r
}

func (q *repairQueue) backlogged() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.next) > maxBacklog
}
