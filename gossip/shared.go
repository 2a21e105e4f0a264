package gossip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/gossip/internal/member"
	"rouse/gossip/internal/record"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	// maxCopyAttempts is how many nodes awaitCopy asks in turn, nearest first.
	maxCopyAttempts = 3
	// maxConcurrentAcks is how many nodes awaitNodes asks at once.
	maxConcurrentAcks = 32
)

// ackTimeout returns how long a node gets to pull this node's shared records and store them.
func ackTimeout(roundTrip time.Duration) time.Duration { return 3*time.Second + 4*roundTrip }

// publishShared writes a shared record, notifies the observer, and waits for a second node's copy.
func (c *Cluster) publishShared(ctx context.Context, key string, value []byte) error {
	if err := c.writeShared(map[string][]byte{key: value}); err != nil {
		return err
	}
	c.notify()
	return c.awaitCopy(ctx)
}

// writeShared stores all of the records or none. A nil value deletes its key.
func (c *Cluster) writeShared(records map[string][]byte) error {
	return c.changeShared(func() (shared.Change, bool) {
		return c.shared.PlanWrites(c.writer(), records, time.Now()), len(records) > 0
	})
}

// planWrite may be called only from the function that is passed to changeShared.
func (c *Cluster) planWrite(key string, value []byte) shared.Change {
	return c.shared.PlanWrite(c.writer(), key, value, time.Now())
}

func (c *Cluster) writer() string { return shared.Writer(c.Disk(), c.self.BootID) }

// mergeShared merges a peer's delta, unless that peer's clock or this node's is far off.
func (c *Cluster) mergeShared(from peer.Target, delta shared.Delta) error {
	var refusal error
	err := c.changeShared(func() (shared.Change, bool) {
		refusal = c.shared.CheckClock(delta, time.Now(), c.opts.MaxClockLead)
		if refusal != nil {
			return shared.Change{}, false
		}
		return c.shared.PlanMerge(delta)
	})
	if refusal == nil {
		return err
	}
	c.metrics.refusedClocks.Inc()
	c.logBadClock.Do(func() {
		c.opts.Logger.Error("another node's records are refused: see `A wrong clock` in docs/guides/operations.md", "node", from.Name, "error", refusal)
	})
	return fmt.Errorf("the records of %s are refused: %w", from, refusal)
}

// changeShared is the only way in which the shared records change. It writes the change to
// disk first, and only then makes it visible and announces it. plan may read c.shared without
// c.mu, because no other change can happen meanwhile.
func (c *Cluster) changeShared(plan func() (change shared.Change, needed bool)) error {
	c.sharedWriteMu.Lock()
	defer c.sharedWriteMu.Unlock()
	change, needed := plan()
	if !needed {
		return nil
	}
	if err := c.store.Commit(change); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shared.Commit(change, c.applyShared)
	c.updateChecksumLocked()
	c.outbox.addShared(change)
	return nil
}

// applyShared passes a shared record's new value to the catalog, or else to the directory.
func (c *Cluster) applyShared(key string, value []byte) {
	err := c.catalog.Apply(key, value)
	if errors.Is(err, record.ErrUnknownKind) {
		c.directory.Put("", key, value)
		return
	}
	c.directory.SetProblem(key, err)
}

// awaitCopy returns once a second node has this node's shared records on disk, or at once if
// no other node is alive.
func (c *Cluster) awaitCopy(ctx context.Context) error {
	if c.members == nil {
		return nil
	}
	others := slices.Clone(c.members.Others())
	others = slices.DeleteFunc(others, func(m member.Member) bool { return m.Name == c.self.Name }) // an earlier start
	if len(others) == 0 {
		return nil
	}
	slices.SortFunc(others, func(a, b member.Member) int {
		return cmp.Compare(c.roundTrips.to(a.Name), c.roundTrips.to(b.Name))
	})
	var failures []error
	for _, m := range others[:min(len(others), maxCopyAttempts)] {
		err := c.askToPull(ctx, m.Target(), ackTimeout(c.roundTrips.to(m.Name)))
		if err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	return machine.Errorf(machine.ErrNoAnswer,
		"the change is stored on this node and will spread, but no second node confirmed it: %s", errors.Join(failures...).Error())
}

// awaitNodes asks each wanted node to pull this node's shared records now, and returns the
// names of the nodes that did not confirm it.
func (c *Cluster) awaitNodes(ctx context.Context, wanted func(cluster.Member) bool) (unconfirmed []string) {
	members := slices.DeleteFunc(c.Peers(), func(m cluster.Member) bool { return m.Name == c.self.Name || !wanted(m) })
	errs := tasks.EachUpTo(maxConcurrentAcks, members, func(m cluster.Member) error {
		if !m.Alive {
			return machine.ErrUnreachable
		}
		return c.askToPull(ctx, peer.Target{Name: m.Name, Addr: m.Addr}, ackTimeout(m.RoundTrip))
	})
	for i, err := range errs {
		if err != nil {
			unconfirmed = append(unconfirmed, members[i].Name)
		}
	}
	return unconfirmed
}
