package gossip

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/internal/base/tasks"
)

const (
	// spreadInterval is the least time between two rounds of gossip, so that a burst is batched.
	spreadInterval = 5 * time.Millisecond
	// Each round goes to ln(N) + extraFanout of the N nodes. The chance that a rumour misses
	// any node is then about e^-extraFanout, or 1 in 400.
	extraFanout = 6
)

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

// spread sends the outbox to a few random members at once. memberlist's own broadcasts are not
// used, because they wait for a tick at every hop.
func (c *Cluster) spread() {
	packets := c.outbox.takePackets()
	targets := chooseTargets(c.members.Others())
	for _, p := range packets {
		datagram := c.encode(p)
		for _, to := range targets {
			c.members.Send(to, datagram)
		}
	}
}

func chooseTargets(others []member.Member) []netip.AddrPort {
	nodes := float64(len(others) + 1)
	fanout := min(len(others), int(math.Ceil(math.Log(nodes)))+extraFanout)
	drawn := make([]int, 0, fanout)
	addrs := make([]netip.AddrPort, 0, fanout)
	for len(drawn) < fanout {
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
			c.receive(datagram)
		case <-c.members.Changed():
			c.notifyMembers()
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Cluster) receive(datagram []byte) {
	p, err := decodePacket(datagram)
	switch {
	case err != nil:
		c.opts.Logger.Debug("a gossip packet was dropped", "error", err)
	case p.Ping != 0:
		c.receivePing(&p)
	case p.Pong != 0:
		c.receivePong(&p)
	default:
		c.receiveChanges(&p)
	}
}

// receiveChanges applies a packet's rumours, and passes on those that are new. If the packet
// shows that its sender has changes that this node lacks, it schedules a pull from the sender.
func (c *Cluster) receiveChanges(p *packet) {
	var gaps []hostlog.Position
	changed := false
	now := time.Now()
	c.mu.Lock()
	for _, rumour := range p.Rumours {
		if c.logs.ApplyRumour(rumour, now) {
			changed = true
			c.outbox.addRumour(rumour)
		}
		if !c.logs.Has(rumour.Position()) {
			gaps = append(gaps, rumour.Position())
		}
	}
	if changed {
		c.updateChecksumLocked()
	}
	announced := slices.DeleteFunc(p.Positions, c.logs.Has)
	c.mu.Unlock()

	if changed {
		c.notify()
	}
	c.repairLogs(p.sender(), gaps, "gap/", gapGrace)
	c.repairLogs(p.sender(), announced, "log/", positionGrace)
	if p.Shared != nil {
		c.repairShared(p.sender(), p.Shared)
	}
}
