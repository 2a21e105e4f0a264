package gossip

import (
	"cmp"
	"slices"
	"sync"

	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/member"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
)

const (
	// maxRoundBytes limits the rumours of one round.
	maxRoundBytes = 16 << 10
	// maxPacketPayload leaves room in a datagram for the sender's name and address.
	maxPacketPayload = member.MaxDatagram - 128
	// itemOverhead covers the field names and numbers of one rumour or position.
	itemOverhead = 48
)

// outbox collects what the next round of gossip sends. Each item is sent in one round only.
type outbox struct {
	due chan struct{} // wakes spreadLoop

	mu          sync.Mutex // guards the fields below
	rumours     []hostlog.Rumour
	rumourBytes int
	// positions and shared only announce changes. A node that lacks them pulls them from this node.
	positions map[string]hostlog.Position // by origin
	shared    shared.Clock
}

func (o *outbox) init() {
	o.due = make(chan struct{}, 1)
	o.positions = map[string]hostlog.Position{}
}

func rumourSize(r hostlog.Rumour) int {
	return len(r.Origin) + len(r.Record.Key) + len(r.Record.Value) + itemOverhead
}

// addRumour queues a rumour, or only its position if it does not fit a datagram or the round.
func (o *outbox) addRumour(r hostlog.Rumour) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if size := rumourSize(r); size <= maxPacketPayload && o.rumourBytes+size <= maxRoundBytes {
		o.rumours = append(o.rumours, r)
		o.rumourBytes += size
	} else {
		o.positions[r.Origin] = r.Position()
	}
	tasks.Signal(o.due)
}

// addPosition announces that this node has a log up to a position.
func (o *outbox) addPosition(p hostlog.Position) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.positions[p.Origin] = p
	tasks.Signal(o.due)
}

// addShared announces a change to the shared records by its newest write. That is enough,
// since a node that lacks this write pulls every write that it lacks.
func (o *outbox) addShared(change shared.Change) {
	if len(change.Put) == 0 {
		return
	}
	newest := slices.MaxFunc(change.Put, func(a, b shared.Record) int { return cmp.Compare(a.Stamp, b.Stamp) })
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shared = shared.Clock{newest.Writer: newest.Stamp}
	tasks.Signal(o.due)
}

// takePackets empties the outbox into packets that each fit a datagram.
func (o *outbox) takePackets() (packets []packet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	free := 0 // in the last packet
	packetFor := func(size int) *packet {
		if size > free {
			packets = append(packets, packet{})
			free = maxPacketPayload
		}
		free -= size
		return &packets[len(packets)-1]
	}
	for _, rumour := range o.rumours {
		p := packetFor(rumourSize(rumour))
		p.Rumours = append(p.Rumours, rumour)
	}
	for _, position := range o.positions {
		p := packetFor(len(position.Origin) + itemOverhead)
		p.Positions = append(p.Positions, position)
	}
	if o.shared != nil {
		p := packetFor(2 * itemOverhead)
		p.Shared = o.shared
	}
	o.rumours = nil
	o.rumourBytes = 0
	o.positions = map[string]hostlog.Position{}
	o.shared = nil
	return packets
}
