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
	// firstSamples: minNewPings, or enough to get through them all in firstRounds.
	pingInterval = 200 * time.Millisecond
	firstSamples = 3
	minNewPings  = 8
	firstRounds  = 50
	keptSamples  = 5
	// sumGrace lets rumours that are on their way settle a difference in sums.
	sumGrace = 50 * time.Millisecond
	// In a large and busy cluster the sums are never equal, and a digest has a mark for
	// each node. A rest for each keeps what those cost a node the same at any size.
	restPerNode = 5 * time.Millisecond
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

// measureLoop is one loop, and not two, so that a node at rest wakes less often.
func (c *Cluster) measureLoop() {
	for turn, next := rand.IntN(1<<20), 0; tasks.Pause(c.ctx, pingInterval); turn++ {
		c.pingInTurn(turn)
		next = c.pingNew(next)
	}
}

// pingInTurn gets a round trip, and learns whether that member knows something that this node does not.
func (c *Cluster) pingInTurn(turn int) {
	if others := c.members.Others(); len(others) > 0 {
		c.ping(others[turn%len(others)])
	}
}

// pingNew goes on where it left off, so members that never answer hold up no others.
func (c *Cluster) pingNew(next int) int {
	others := c.members.Others()
	left := max(minNewPings, len(others)*firstSamples/firstRounds)
	for end := next + len(others); next < end && left > 0; next++ {
		if m := others[next%len(others)]; c.roundTrips.count(m.Name) < firstSamples {
			left--
			c.ping(m)
		}
	}
	return next
}

func (c *Cluster) ping(m member.Member) {
	c.members.Send(m.Addr, c.encode(packet{Ping: int64(time.Since(epoch))}))
}

func (c *Cluster) receiveProbe(p *packet) {
	if p.Ping != 0 {
		c.mu.Lock()
		sum := c.sums.latest()
		c.mu.Unlock()
		c.members.Send(p.Addr, c.encode(packet{Pong: p.Ping, Sum: sum}))
		return
	}
	// An answer to an earlier process can have any reading.
	if sample := time.Since(epoch) - time.Duration(p.Pong); sample > 0 && sample < cluster.Unmeasured {
		c.roundTrips.add(p.From, sample)
		c.notifying.Lock()
		c.observer.SetRoundTrip(p.From, c.roundTrips.to(p.From))
		c.notifying.Unlock()
	}
	c.repair(need{
		topic: "sum", from: p.sender(), after: sumGrace, rest: restPerNode * time.Duration(len(c.members.Others())),
		metLocked: func() bool { return slices.Contains(c.sums[:], p.Sum) },
	})
}

// recentSums holds the sums of the node's latest states, newest first. A peer
// with one of them is at most behind, and will ask for itself.
type recentSums [32]uint64

func (r *recentSums) latest() uint64 { return r[0] }

func (c *Cluster) noteSumLocked() {
	if sum := c.logs.Sum() + c.shared.Sum(); sum != c.sums.latest() {
		copy(c.sums[1:], c.sums[:])
		c.sums[0] = sum
	}
}
