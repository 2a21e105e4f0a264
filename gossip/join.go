package gossip

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

const (
	// firstJoinTimeout lets new nodes that are started together wait for each other.
	firstJoinTimeout = 30 * time.Second
	joinRetryDelay   = 100 * time.Millisecond
	// helloTimeout is also the longest that a restarted node waits for an answer before it serves alone.
	helloTimeout = 3 * time.Second
	// maxHellos is how many addresses a joining node calls at once.
	maxHellos = 16
	// At each rejoinInterval, a node tries up to maxRejoins of the addresses that have no live member.
	rejoinInterval = time.Second
	maxRejoins     = 3
	// A restarted node has caught up once every saved peer has been alive at catchUpRounds of those
	// intervals, which gives repair the time to bring their logs.
	catchUpRounds = 3
)

// hello is a node's answer to callHello, whose argument is the caller's name.
type hello struct {
	Name   string `json:"name"`
	BootID string `json:"boot"`
	// Mesh is set if the answering node uses the mesh.
	Mesh bool `json:"mesh,omitempty"`
	// SameNameAddr is the address of the node that the cluster knows by the caller's name, if any.
	SameNameAddr netip.AddrPort `json:"namesake,omitzero"`
}

const callHello = peer.Method[string, hello](peer.GossipPath + "hello")

func (c *Cluster) serveHello(_ context.Context, callerName string) (hello, error) {
	answer := hello{Name: c.self.Name, BootID: c.self.BootID, Mesh: c.mesh != nil}
	if node := c.directory.Node(callerName); node != nil {
		answer.SameNameAddr = node.Addr
	}
	return answer, nil
}

// join joins the cluster through the first seed or saved peer that answers. If none answers,
// a founder or a node that has joined before serves alone, and any other node fails.
func (c *Cluster) join(ctx context.Context) error {
	addrs := c.missingAddrs()
	firstJoin := !c.Joined()
	if len(addrs) == 0 {
		return nil
	}
	addrs = addrs[:min(len(addrs), maxHellos)]
	deadline := time.Now().Add(firstJoinTimeout)
	for attempt := 0; ; attempt++ {
		addr, answer, err := c.firstHello(ctx, addrs)
		wrongKey := errors.Is(err, peer.ErrWrongKey)
		switch {
		case err == nil:
			return c.joinThrough(ctx, addr, answer, firstJoin)
		case !firstJoin, c.network.Founder && !wrongKey:
			c.opts.Logger.Warn("no other node answers: serving alone, and trying again", "error", err)
			return nil
		case wrongKey:
			return fmt.Errorf("join the cluster: %w: check %s", err, peer.KeyVariable)
		case ctx.Err() != nil || time.Now().After(deadline):
			return fmt.Errorf("join the cluster: %w: --join takes the --bind address of a running node", err)
		case attempt == 0:
			c.opts.Logger.Warn("waiting for a node to join", "for", firstJoinTimeout.String(), "error", err)
		}
		time.Sleep(joinRetryDelay)
	}
}

// firstHello calls all the addresses at once, and returns the first answer.
func (c *Cluster) firstHello(ctx context.Context, addrs []netip.AddrPort) (first netip.AddrPort, answer hello, err error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	var once sync.Once
	failures := tasks.EachUpTo(len(addrs), addrs, func(addr netip.AddrPort) error {
		got, err := callHello.Call(ctx, c.network.Control, peer.Target{Addr: addr}, c.self.Name)
		if err != nil {
			return err
		}
		once.Do(func() {
			first = addr
			answer = got
			cancel()
		})
		return nil
	})
	if !first.IsValid() {
		return first, answer, errors.Join(failures...)
	}
	return first, answer, nil
}

// joinThrough joins the cluster through the node at addr. A name conflict is always an error.
// Any other problem is an error at a node's first join, and only a warning when it rejoins.
func (c *Cluster) joinThrough(ctx context.Context, addr netip.AddrPort, answer hello, firstJoin bool) error {
	if c.hasNameConflict(ctx, answer.SameNameAddr) {
		advice := "choose another --name"
		if !firstJoin {
			advice = "stop that one, since this directory has been a member under the name"
		}
		return fmt.Errorf("a node named %s is already running at %s: %s", c.self.Name, answer.SameNameAddr, advice)
	}
	if err := c.checkMesh(answer); err != nil {
		if firstJoin {
			return fmt.Errorf("join the cluster: %w", err)
		}
		c.opts.Logger.Warn("requests cannot pass between this node and another", "error", err)
	}
	if firstJoin && answer.SameNameAddr.IsValid() {
		c.opts.Logger.Warn("this node replaces a stopped one of its name, whose machines leave the view",
			"was_at", answer.SameNameAddr.String())
	}
	if err := c.exchangeState(ctx, peer.Target{Name: answer.Name, Addr: addr}); err != nil {
		if firstJoin {
			return fmt.Errorf("join the cluster, whose nodes must also reach this one at %s: %w", c.self.Addr, err)
		}
		c.opts.Logger.Warn("the cluster was not rejoined: serving alone, and trying again", "error", err)
		return nil
	}
	c.notifyMembers()
	c.announceOwnLog()
	return nil
}

// exchangeState exchanges records and members with a peer. The peer pulls too, so that it can
// route to this node by the time this node serves.
func (c *Cluster) exchangeState(ctx context.Context, other peer.Target) error {
	if err := c.pull(ctx, other, ""); err != nil {
		return err
	}
	if err := c.members.Join(other.Addr); err != nil {
		return err
	}
	return c.askToPull(ctx, other, pullTimeout)
}

func (c *Cluster) announceOwnLog() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox.addPosition(c.logs.OwnPosition())
}

// hasNameConflict reports whether another node with this node's name is running at addr.
func (c *Cluster) hasNameConflict(ctx context.Context, addr netip.AddrPort) bool {
	if !addr.IsValid() || addr == c.self.Addr {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	answer, err := callHello.Call(ctx, c.network.Control, peer.Target{Name: c.self.Name, Addr: addr}, c.self.Name)
	return err == nil && answer.BootID != c.self.BootID
}

// handleNewerGeneration is called when a peer has a log under this node's name with a newer
// generation than this node's own, so that the cluster ignores this node's changes. Usually the
// clock has gone back since the last start, and this node moves past that generation. But if
// another running node has the same name, this node yields, or the two would compete forever.
func (c *Cluster) handleNewerGeneration(generation uint64) {
	for _, m := range c.members.Others() {
		if m.Name == c.self.Name && c.hasNameConflict(c.ctx, m.Addr) {
			c.logNameConflict.Do(func() {
				c.opts.Logger.Error("another node has this one's name, and the cluster hears only that one", "at", m.Addr.String())
			})
			return
		}
	}
	c.mu.Lock()
	c.logs.BumpGeneration(generation)
	c.updateChecksumLocked()
	c.mu.Unlock()
	c.announceOwnLog()
}

// missingAddrs returns the addresses of the seeds and saved peers that have no live member,
// in random order.
func (c *Cluster) missingAddrs() []netip.AddrPort {
	addrs := map[netip.AddrPort]bool{}
	for _, addr := range c.network.Seeds {
		addrs[addr] = true
	}
	c.membershipMu.Lock()
	for _, addr := range c.membership.Peers {
		addrs[addr] = true
	}
	c.membershipMu.Unlock()
	delete(addrs, c.self.Addr)
	delete(addrs, c.network.Bind)
	for _, m := range c.members.Others() {
		delete(addrs, m.Addr)
	}
	missing := slices.Collect(maps.Keys(addrs))
	rand.Shuffle(len(missing), func(i, j int) { missing[i], missing[j] = missing[j], missing[i] })
	return missing
}

// rejoinLoop heals partitions, because memberlist never contacts a node that it has declared dead.
func (c *Cluster) rejoinLoop() {
	completeRounds := 0
	for tasks.Pause(c.ctx, rejoinInterval) {
		if c.catchingUp.Load() && c.seesEverySavedPeer() {
			completeRounds++
			c.catchingUp.Store(completeRounds < catchUpRounds)
		}
		addrs := c.missingAddrs()
		addrs = addrs[:min(len(addrs), maxRejoins)]
		tasks.Each(addrs, c.members.Join) // errors are expected: most of these nodes are down
	}
}
