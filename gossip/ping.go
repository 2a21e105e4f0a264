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

// A ping has two uses. Its answer, the pong, gives the round trip to a member. The pong also
// carries the checksum of the member's records, which shows whether this node has missed a change.
const (
	// At each pingInterval, one member is pinged in round-robin order.
	pingInterval = 200 * time.Millisecond
	// At the same time, members with fewer than minSamples get warm-up pings: minWarmupPings of
	// them, or enough to measure every member within warmupRounds intervals.
	minSamples     = 3
	minWarmupPings = 8
	warmupRounds   = 50

	keptSamples = 5
)

// epoch is the zero of the clock that pings carry. It is in the past, so that no reading is zero.
var epoch = time.Now().Add(-time.Second)

// pingLoop sends both sorts of ping from one loop, so that an idle node wakes less often.
func (c *Cluster) pingLoop() {
	warmupIndex := 0
	for round := rand.IntN(1 << 20); tasks.Pause(c.ctx, pingInterval); round++ {
		c.pingRoundRobin(round)
		warmupIndex = c.pingUnmeasured(warmupIndex)
	}
}

func (c *Cluster) pingRoundRobin(round int) {
	if others := c.members.Others(); len(others) > 0 {
		c.ping(others[round%len(others)])
	}
}

// pingUnmeasured sends one interval's warm-up pings, and returns the index at which to continue.
// Continuing there keeps members that never answer from using up every interval's pings.
func (c *Cluster) pingUnmeasured(index int) (nextIndex int) {
	others := c.members.Others()
	pingsLeft := max(minWarmupPings, len(others)*minSamples/warmupRounds)
	for end := index + len(others); index < end && pingsLeft > 0; index++ {
		if m := others[index%len(others)]; c.roundTrips.count(m.Name) < minSamples {
			pingsLeft--
			c.ping(m)
		}
	}
	return index
}

func (c *Cluster) ping(m member.Member) {
	c.members.Send(m.Addr, c.encode(packet{Ping: int64(time.Since(epoch))}))
}

func (c *Cluster) receivePing(p *packet) {
	c.mu.Lock()
	checksum := c.checksums.latest()
	c.mu.Unlock()
	c.members.Send(p.Addr, c.encode(packet{Pong: p.Ping, Checksum: checksum}))
}

func (c *Cluster) receivePong(p *packet) {
	// A pong for an earlier process of this node can carry any reading of the clock.
	if sample := time.Since(epoch) - time.Duration(p.Pong); sample > 0 && sample < cluster.Unmeasured {
		c.roundTrips.add(p.From, sample)
		c.notifyMu.Lock()
		c.observer.SetRoundTrip(p.From, c.roundTrips.to(p.From))
		c.notifyMu.Unlock()
	}
	c.repairChecksum(p.sender(), p.Checksum)
}

// recentChecksums holds the checksums of the node's latest states, newest first. A peer with one
// of these checksums has nothing that this node lacks. If that peer is behind, it will pull by itself.
type recentChecksums [32]uint64

func (r *recentChecksums) latest() uint64 { return r[0] }

// updateChecksumLocked must follow every change to c.logs or c.shared.
func (c *Cluster) updateChecksumLocked() {
	if checksum := c.logs.Checksum() + c.shared.Checksum(); checksum != c.checksums.latest() {
		copy(c.checksums[1:], c.checksums[:])
		c.checksums[0] = checksum
	}
}

// roundTrips holds the latest samples of the round trip to each node. It is safe for concurrent use.
type roundTrips struct {
	mu      sync.Mutex
	samples map[string][]time.Duration
}

// to returns the round trip to a node. It takes the shortest sample, because a busy node makes
// some samples too long, and no sample can be too short.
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
	samples := r.samples[node]
	if len(samples) == keptSamples {
		samples = samples[1:]
	}
	r.samples[node] = append(samples, sample)
}
