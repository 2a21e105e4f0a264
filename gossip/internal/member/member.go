// Package member knows which nodes are alive, and carries encrypted datagrams
// between them. It wraps memberlist.
package member

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

const (
	// MaxDatagram is what fits one packet, also inside a tunnel.
	MaxDatagram  = 1300
	inboxSize    = 1024
	leaveTimeout = time.Second
)

// Member is one start of a node. Each start joins under a name of its own, so a
// node that returns at another address never conflicts with its former self.
type Member struct {
	Name, BootID string
	Addr         netip.AddrPort
}

func (m Member) id() string { return m.Name + "/" + m.BootID }

// Target returns the member's name and address, for calls to it.
func (m Member) Target() peer.Target { return peer.Target{Name: m.Name, Addr: m.Addr} }

// List is the live members. It is safe for concurrent use.
type List struct {
	inbox   chan []byte
	changed chan struct{}

	self   Member
	list   *memberlist.Memberlist
	cancel context.CancelFunc

	mu     sync.RWMutex // guards the rest
	others map[string]Member
	sorted []Member // empty after a change
}

// Listen opens the gossip port. The list has only self until this node or another calls Join.
func Listen(self Member, bind netip.AddrPort, key *peer.Key, logger *slog.Logger) (*List, error) {
	l := &List{inbox: make(chan []byte, inboxSize), changed: make(chan struct{}, 1), self: self, others: map[string]Member{}}
	config := memberlist.DefaultLANConfig()
	keys := key.Derive("gossip")
	ring, err := memberlist.NewKeyring(keys, keys[0])
	if err != nil {
		return nil, err
	}
	config.Name = self.id()
	config.Keyring = ring
	config.Label = "rouse1"
	config.AdvertiseAddr = self.Addr.Addr().String()
	config.AdvertisePort = int(self.Addr.Port())
	config.Delegate = delegate{l}
	config.Events = delegate{l}
	config.Logger = slog.NewLogLogger(logger.Handler(), slog.LevelDebug)
	// The timeouts let a probe cross the world and back, and an isolated node notice soon.
	config.ProbeTimeout = 700 * time.Millisecond
	config.TCPTimeout = 5 * time.Second
	config.SuspicionMaxTimeoutMult = 3
	config.AwarenessMaxMultiplier = 3
	config.GossipInterval = 100 * time.Millisecond
	config.UDPBufferSize = 1350
	config.EnableCompression = false

	sockets, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{
		BindAddrs: []string{bind.Addr().String()}, BindPort: int(bind.Port()), Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	t := &transport{NetTransport: sockets, bind: bind}
	t.ctx, l.cancel = context.WithCancel(context.Background())
	config.Transport = t
	if l.list, err = memberlist.Create(config); err != nil {
		l.cancel()
		_ = sockets.Shutdown() // it reports nothing
		return nil, err
	}
	return l, nil
}

// Join exchanges members with the node at addr.
func (l *List) Join(addr netip.AddrPort) error {
	_, err := l.list.Join([]string{addr.String()})
	return err
}

// Leave tells the others that this member is going.
func (l *List) Leave() { _ = l.list.Leave(leaveTimeout) } // members that miss the message find out by probing

// Close ends all traffic, including a Join in progress. Leave must not be called after it.
func (l *List) Close() {
	l.cancel()
	_ = l.list.Shutdown() // it reports nothing
}

// Inbox returns the received datagrams. Those that arrive while it is full are dropped.
func (l *List) Inbox() <-chan []byte { return l.inbox }

// Changed gets a token when a member comes or goes.
func (l *List) Changed() <-chan struct{} { return l.changed }

// Others returns the live members except this one, in an order that is random but stable.
// The caller must not modify the slice.
func (l *List) Others() []Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sorted) != len(l.others) {
		l.sorted = slices.SortedFunc(maps.Values(l.others), func(a, b Member) int { return cmp.Compare(a.BootID, b.BootID) })
	}
	return l.sorted
}

// Alive reports whether one start of another node, named by its boot id, is a live member.
func (l *List) Alive(name, boot string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, alive := l.others[Member{Name: name, BootID: boot}.id()]
	return alive
}

// Send sends a datagram, which may be lost.
func (l *List) Send(to netip.AddrPort, datagram []byte) {
	_ = l.list.SendToAddress(memberlist.Address{Addr: to.String()}, datagram)
}

// delegate runs on memberlist's goroutines, some under its lock, so it never
// blocks or calls back.
type delegate struct{ list *List }

func (d delegate) NotifyMsg(datagram []byte) {
	select {
	case d.list.inbox <- slices.Clone(datagram):
	default:
	}
}

func (d delegate) NotifyJoin(node *memberlist.Node)  { d.list.setAlive(node, true) }
func (d delegate) NotifyLeave(node *memberlist.Node) { d.list.setAlive(node, false) }

func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) NodeMeta(int) []byte             { return nil }
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

func (l *List) setAlive(node *memberlist.Node, alive bool) {
	ip, _ := netip.AddrFromSlice(node.Addr)
	m := Member{Addr: netip.AddrPortFrom(ip.Unmap(), node.Port)}
	m.Name, m.BootID, _ = strings.Cut(node.Name, "/")
	l.mu.Lock()
	l.sorted = nil
	delete(l.others, node.Name)
	if alive && node.Name != l.self.id() {
		l.others[node.Name] = m
	}
	l.mu.Unlock()
	tasks.Signal(l.changed)
}
