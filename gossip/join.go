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
	// firstJoinTimeout lets nodes that are started together wait for each other.
	firstJoinTimeout = 30 * time.Second
	// helloTimeout is all that a member waits for its cluster before it serves.
	helloTimeout   = 3 * time.Second
	rejoinInterval = time.Second
	maxHellos      = 16
	maxRejoins     = 3
)

// hello is a node's answer to a newcomer that gives its name.
type hello struct {
	Name   string `json:"name"`
	BootID string `json:"boot"`
	Mesh   bool   `json:"mesh,omitempty"`
	// SameNameAddr is where the cluster knows a node of the newcomer's name.
	SameNameAddr netip.AddrPort `json:"namesake,omitzero"`
}

const callHello = peer.Method[string, hello](peer.GossipPath + "hello")

func (c *Cluster) serveHello(_ context.Context, newcomer string) (hello, error) {
	answer := hello{Name: c.self.Name, BootID: c.self.BootID, Mesh: c.mesh != nil}
	if node := c.directory.Node(newcomer); node != nil {
		answer.SameNameAddr = node.Addr
	}
	return answer, nil
}

// join learns the cluster from the first node that answers. A node that has
// never met another must find one, and a member goes on without.
func (c *Cluster) join(ctx context.Context) error {
	addrs := c.missingAddrs()
	newcomer := !c.Joined()
	if len(addrs) == 0 {
		return nil
	}
	deadline := time.Now().Add(firstJoinTimeout)
	for complained := false; ; complained = true {
		addr, answer, err := c.firstHello(ctx, addrs[:min(len(addrs), maxHellos)])
		switch {
		case err == nil:
			return c.joinThrough(ctx, addr, answer, newcomer)
		case !newcomer, c.network.Founder && !errors.Is(err, peer.ErrStranger):
			c.opts.Logger.Warn("no other node answers: serving alone, and trying again", "error", err)
			return nil
		case errors.Is(err, peer.ErrStranger):
			return fmt.Errorf("join the cluster: %w: check %s", err, peer.KeyVariable)
		case ctx.Err() != nil || time.Now().After(deadline):
			return fmt.Errorf("join the cluster: %w: --join takes the --bind address of a running node", err)
		case !complained:
			c.opts.Logger.Warn("waiting for a node to join", "for", firstJoinTimeout.String(), "error", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (c *Cluster) firstHello(ctx context.Context, addrs []netip.AddrPort) (first netip.AddrPort, answer hello, err error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	var once sync.Once
	var calls sync.WaitGroup
	failures := make([]error, len(addrs))
	for i, addr := range addrs {
		calls.Go(func() {
			got, err := callHello.Call(ctx, c.network.Control, peer.Target{Addr: addr}, c.self.Name)
			failures[i] = err
			if err == nil {
				once.Do(func() {
					first = addr
					answer = got
					cancel()
				})
			}
		})
	}
	calls.Wait()
	if !first.IsValid() {
		err = errors.Join(failures...)
	}
	return first, answer, err
}

func (c *Cluster) joinThrough(ctx context.Context, addr netip.AddrPort, answer hello, newcomer bool) error {
	if c.hasNameConflict(ctx, answer.SameNameAddr) {
		advice := "choose another --name"
		if !newcomer {
			advice = "stop that one, since this directory has been a member under the name"
		}
		return fmt.Errorf("a node named %s is already running at %s: %s", c.self.Name, answer.SameNameAddr, advice)
	}
	if err := c.checkMesh(answer); err != nil && newcomer {
		return fmt.Errorf("join the cluster: %w", err)
	} else if err != nil {
		c.opts.Logger.Warn("requests cannot pass between this node and another", "error", err)
	}
	if newcomer && answer.SameNameAddr.IsValid() {
		c.opts.Logger.Warn("this node replaces a stopped one of its name, whose machines leave the view", "was_at", answer.SameNameAddr.String())
	}
	// Both sides pull, so that the other can route here by the time this serves.
	other := peer.Target{Name: answer.Name, Addr: addr}
	err := c.pull(ctx, other, "")
	if err == nil {
		err = c.members.Join(addr)
	}
	if err == nil {
		err = c.askToPull(ctx, other, pullTimeout)
	}
	if err != nil && newcomer {
		return fmt.Errorf("join the cluster, whose nodes must also reach this one at %s: %w", c.self.Addr, err)
	} else if err != nil {
		c.opts.Logger.Warn("the cluster was not rejoined: serving alone, and trying again", "error", err)
		return nil
	}
	c.notifyMembers()
	c.announce()
	return nil
}

func (c *Cluster) announce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox.addPosition(c.logs.OwnPosition())
}

// hasNameConflict reports whether another running node at addr has this one's name.
func (c *Cluster) hasNameConflict(ctx context.Context, addr netip.AddrPort) bool {
	if !addr.IsValid() || addr == c.self.Addr {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	answer, err := callHello.Call(ctx, c.network.Control, peer.Target{Name: c.self.Name, Addr: addr}, c.self.Name)
	return err == nil && answer.BootID != c.self.BootID
}

// handleNewerGeneration answers a later generation under this node's name. That comes of
// a clock that went back, unless two nodes have the name: those must not compete.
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
	c.announce()
}

// missingAddrs returns the addresses of seeds and known nodes where no member is.
func (c *Cluster) missingAddrs() []netip.AddrPort {
	addrs := map[netip.AddrPort]bool{}
	c.membershipMu.Lock()
	for _, addr := range slices.AppendSeq(slices.Clone(c.network.Seeds), maps.Values(c.membership.Peers)) {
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

// rejoinLoop heals partitions: memberlist never contacts a node that it has
// declared dead.
func (c *Cluster) rejoinLoop() {
	for tasks.Pause(c.ctx, rejoinInterval) {
		addrs := c.missingAddrs()
		var joins sync.WaitGroup
		for _, addr := range addrs[:min(len(addrs), maxRejoins)] {
			joins.Go(func() { _ = c.members.Join(addr) }) // most are down, and stay so
		}
		joins.Wait()
	}
}
