package gossip

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

const (
	// spreadInterval is the least time between two rounds, so that a burst is batched.
	spreadInterval = 5 * time.Millisecond
	// maxRoundBytes caps the rumours of a round. The rest go as marks.
	maxRoundBytes = 16 << 10
	// maxPacketPayload leaves space for the sender, and itemOverhead covers the field
	// names and numbers of a rumour or a mark.
	maxPacketPayload = member.MaxDatagram - 128
	itemOverhead     = 48
)

// outbox is the news for the next round. Each piece is passed on once.
type outbox struct {
	due chan struct{}

	mu        sync.Mutex // guards the rest
	rumours   []hostlog.Rumour
	bytes     int
	positions map[string]hostlog.Position
	shared    shared.Clock
}

func (o *outbox) init() {
	o.due = make(chan struct{}, 1)
	o.positions = map[string]hostlog.Position{}
}

func rumourSize(r hostlog.Rumour) int {
	return len(r.Origin) + len(r.Record.Key) + len(r.Record.Value) + itemOverhead
}

func (o *outbox) addRumour(r hostlog.Rumour) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if size := rumourSize(r); size <= maxPacketPayload && o.bytes+size <= maxRoundBytes {
		o.rumours = append(o.rumours, r)
		o.bytes = o.bytes + size
	} else {
		o.positions[r.Origin] = r.Position()
	}
	tasks.Signal(o.due)
}

func (o *outbox) addPosition(m hostlog.Position) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.positions[m.Origin] = m
	tasks.Signal(o.due)
}

// addShared announces a change by its newest write, which is enough to make a
// node that lacks it ask for all of it.
func (o *outbox) addShared(c shared.Change) {
	if len(c.Put) == 0 {
		return
	}
	newest := slices.MaxFunc(c.Put, func(a, b shared.Record) int { return cmp.Compare(a.Stamp, b.Stamp) })
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shared = shared.Clock{newest.Writer: newest.Stamp}
	tasks.Signal(o.due)
}

// takePackets empties the outbox into packets.
func (o *outbox) takePackets() (packets []packet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := 0
	withRoom := func(size int) *packet {
		if size > room {
			packets = append(packets, packet{})
			room = maxPacketPayload
		}
		room -= size
		return &packets[len(packets)-1]
	}
	for _, r := range o.rumours {
		p := withRoom(rumourSize(r))
		p.Rumours = append(p.Rumours, r)
	}
	for m := range maps.Values(o.positions) {
		p := withRoom(len(m.Origin) + itemOverhead)
		p.Positions = append(p.Positions, m)
	}
	if o.shared != nil {
		withRoom(2 * itemOverhead).Shared = o.shared
	}
	o.rumours = nil
	o.bytes = 0
	o.positions = map[string]hostlog.Position{}
	o.shared = nil
	return packets
}

func (c *Cluster) spreadLoop() {
	for {
		select {
		case <-c.outbox.due:
			c.spread()
		case <-c.ctx.Done():
		}
		if !tasks.Pause(c.ctx, spreadInterval) {
			return
		}
	}
}

// spread sends the outbox to a few members at once, where memberlist's own
// broadcasts would wait for a tick at every hop.
func (c *Cluster) spread() {
	packets := c.outbox.takePackets()
	chosen := chooseFanout(c.members.Others())
	for _, p := range packets {
		datagram := c.encode(p)
		for _, to := range chosen {
			c.members.Send(to, datagram)
		}
	}
}

// chooseFanout draws so many that a rumour misses some node at most about once in 400 times.
func chooseFanout(others []member.Member) []netip.AddrPort {
	count := min(len(others), int(math.Ceil(math.Log(float64(len(others)+1))))+6)
	drawn := make([]int, 0, count)
	addrs := make([]netip.AddrPort, 0, count)
	for len(drawn) < count {
		if i := rand.IntN(len(others)); !slices.Contains(drawn, i) {
			drawn = append(drawn, i)
			addrs = append(addrs, others[i].Addr)
		}
	}
	return addrs
}

func (c *Cluster) receiveLoop() {
	for {
		select {
		case datagram := <-c.members.Inbox():
			if p, err := decodePacket(datagram); err != nil {
				c.opts.Logger.Debug("a gossip packet was dropped", "error", err)
			} else {
				c.receive(&p)
			}
		case <-c.members.Changed():
			c.notifyMembers()
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Cluster) receive(p *packet) {
	if p.Ping != 0 || p.Pong != 0 {
		c.receivePingOrPong(p)
		return
	}
	var gaps []hostlog.Position
	news := false
	now := time.Now()
	c.mu.Lock()
	for _, rumour := range p.Rumours {
		if c.logs.ApplyRumour(rumour, now) {
			news = true
			c.outbox.addRumour(rumour)
		}
		if !c.logs.Has(rumour.Position()) {
			gaps = append(gaps, rumour.Position())
		}
	}
	if news {
		c.updateChecksumLocked()
	}
	announced := slices.DeleteFunc(p.Positions, c.logs.Has)
	c.mu.Unlock()
	if news {
		c.notify()
	}
	c.repairLogs(p.sender(), gaps, "gap/", gapGrace)
	c.repairLogs(p.sender(), announced, "log/", positionGrace)
	if p.Shared != nil {
		c.scheduleRepair(repairRequest{topic: "shared", from: p.sender(), onlyOrigin: p.From, doneLocked: func() bool { return c.shared.Digest().Seen.Covers(p.Shared) }})
	}
}

func (c *Cluster) repairLogs(from peer.Target, marks []hostlog.Position, topic string, grace time.Duration) {
	for _, m := range marks {
		c.scheduleRepair(repairRequest{topic: topic + m.Origin, from: from, onlyOrigin: m.Origin, delay: grace, doneLocked: func() bool { return c.logs.Has(m) }})
	}
}
