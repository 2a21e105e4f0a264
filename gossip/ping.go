package gossip

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"rouse/gossip/internal/member"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
)

const (
	// One member is pinged at each interval, and also some of those that have fewer than
	// minSamples: minWarmupPings, or enough to get through them all in warmupRounds.
	pingInterval   = 200 * time.Millisecond
	minSamples     = 3
	minWarmupPings = 8
	warmupRounds   = 50
	keptSamples    = 5
	// checksumGrace lets rumours that are on their way settle a difference in sums.
	checksumGrace = 50 * time.Millisecond
	// In a large and busy cluster the sums are never equal, and a digest has a mark for
	// each node. A rest for each keeps what those cost a node the same at any size.
	cooldownPerNode = 5 * time.Millisecond
)

var epoch = time.Now().Add(-time.Second) // so that no reading is zero

// roundTrips holds the latest samples for each node.
type roundTrips struct {
	mu      sync.Mutex
	samples map[string][]time.Duration
}

// to returns the least of the latest samples: a busy node makes some too long,
// and none can be too short.
func (r *roundTrips) to(node string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.samples[node]) == 0 {
		return cluster.Unmeasured
	}
	return slices.Min(r.samples[node])
}

func (r *roundTrips) count(node string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.samples[node])
}

func (r *roundTrips) add(node string, sample time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.samples == nil {
		r.samples = map[string][]time.Duration{}
	}
	old := r.samples[node]
	r.samples[node] = append(old[max(0, len(old)+1-keptSamples):], sample)
}

// pingLoop is one loop, and not two, so that a node at rest wakes less often.
func (c *Cluster) pingLoop() {
	for turn, next := rand.IntN(1<<20), 0; tasks.Pause(c.ctx, pingInterval); turn++ {
		c.pingRoundRobin(turn)
		next = c.pingUnmeasured(next)
	}
}

// pingRoundRobin gets a round trip, and learns whether that member knows something that this node does not.
func (c *Cluster) pingRoundRobin(turn int) {
	if others := c.members.Others(); len(others) > 0 {
		c.ping(others[turn%len(others)])
	}
}

// pingUnmeasured goes on where it left off, so members that never answer hold up no others.
func (c *Cluster) pingUnmeasured(next int) int {
	others := c.members.Others()
	left := max(minWarmupPings, len(others)*minSamples/warmupRounds)
	for end := next + len(others); next < end && left > 0; next++ {
		if m := others[next%len(others)]; c.roundTrips.count(m.Name) < minSamples {
			left--
			c.ping(m)
		}
	}
	return next
}

func (c *Cluster) ping(m member.Member) {
	c.members.Send(m.Addr, c.encode(packet{Ping: int64(time.Since(epoch))}))
}

func (c *Cluster) receivePingOrPong(p *packet) {
	if p.Ping != 0 {
		c.mu.Lock()
		sum := c.checksums.latest()
		c.mu.Unlock()
		c.members.Send(p.Addr, c.encode(packet{Pong: p.Ping, Checksum: sum}))
		return
	}
	// An answer to an earlier process can have any reading.
	if sample := time.Since(epoch) - time.Duration(p.Pong); sample > 0 && sample < cluster.Unmeasured {
		c.roundTrips.add(p.From, sample)
		c.notifyMu.Lock()
		c.observer.SetRoundTrip(p.From, c.roundTrips.to(p.From))
		c.notifyMu.Unlock()
	}
	c.scheduleRepair(repairRequest{
		topic: "sum", from: p.sender(), delay: checksumGrace, cooldown: cooldownPerNode * time.Duration(len(c.members.Others())),
		doneLocked: func() bool { return slices.Contains(c.checksums[:], p.Checksum) },
	})
}

// recentChecksums holds the sums of the node's latest states, newest first. A peer
// with one of them is at most behind, and will ask for itself.
type recentChecksums [32]uint64

func (r *recentChecksums) latest() uint64 { return r[0] }

func (c *Cluster) updateChecksumLocked() {
	if sum := c.logs.Checksum() + c.shared.Checksum(); sum != c.checksums.latest() {
		copy(c.checksums[1:], c.checksums[:])
		c.checksums[0] = sum
	}
}
