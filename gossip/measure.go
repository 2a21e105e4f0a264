package gossip

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"rouse/gossip/internal/member"
	"rouse/internal/machine"
)

const (
	// One member is pinged at each interval, and also up to maxNewPings of those
	// that have fewer than firstSamples.
	pingInterval = 200 * time.Millisecond
	firstSamples = 3
	maxNewPings  = 8
	keptSamples  = 5
	// sumGrace lets rumours that are on their way settle a difference in sums.
	sumGrace = 50 * time.Millisecond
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
		return machine.Unmeasured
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

// measureLoop pings the members in turn. Each answer gives a round trip, and
// shows whether that member knows something that this node does not.
func (c *Cluster) measureLoop() {
	for turn := rand.IntN(1 << 20); c.pause(pingInterval); turn++ {
		others := c.members.Others()
		if len(others) == 0 {
			continue
		}
		unmeasured := 0
		for _, m := range others {
			if unmeasured < maxNewPings && c.roundTrips.count(m.Name) < firstSamples {
				unmeasured++
				c.ping(m)
			}
		}
		slices.SortFunc(others, func(a, b member.Member) int { return cmp.Compare(a.Boot, b.Boot) })
		c.ping(others[turn%len(others)])
	}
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
	if sample := time.Since(epoch) - time.Duration(p.Pong); sample > 0 && sample < machine.Unmeasured {
		c.roundTrips.add(p.From, sample)
		c.notifying.Lock()
		c.observer.SetRoundTrip(p.From, c.roundTrips.to(p.From))
		c.notifying.Unlock()
	}
	c.repair(need{topic: "sum", from: p.sender(), after: sumGrace, metLocked: func() bool { return slices.Contains(c.sums[:], p.Sum) }})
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
