package gossip

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/member"
	"rouse/gossip/internal/shared"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	ackTimeout      = 3 * time.Second
	maxCopyAttempts = 3
)

// CreateApp adds an app, unless the name is invalid or known to be taken.
func (c *Cluster) CreateApp(ctx context.Context, name string) (cluster.App, error) {
	if err := machine.CheckName("app name", name); err != nil {
		return cluster.App{}, err
	}
	app := cluster.App{ID: machine.NewID(), Name: name, CreatedAt: time.Now().UTC()}
	taken := false
	err := c.changeShared(func() (shared.Change, bool) {
		_, taken = c.directory.App(name)
		return c.planWrite(directory.Key(directory.KindApp, name), directory.Encode(app)), !taken
	})
	if taken {
		return cluster.App{}, machine.Errorf(machine.ErrNameTaken, "an app named %s already exists", name)
	} else if err != nil {
		return cluster.App{}, err
	}
	return app, c.awaitCopy(ctx)
}

// DeleteApp removes an app's record, and first its tokens, secrets and releases, which a
// later app of the same name must not inherit.
func (c *Cluster) DeleteApp(ctx context.Context, name string) error {
	if err := cmp.Or(c.revoke(func(t *directory.TokenRecord) bool { return t.App == name }), c.deleteBelongings(name)); err != nil {
		return err
	}
	return c.share(ctx, directory.Key(directory.KindApp, name), nil)
}

// share writes a record, shows it on this node, and has a second one keep it.
func (c *Cluster) share(ctx context.Context, key string, value []byte) error {
	if err := c.writeShared(key, value); err != nil {
		return err
	}
	c.notify(false)
	return c.awaitCopy(ctx)
}

func (c *Cluster) writeShared(key string, value []byte) error {
	return c.changeShared(func() (shared.Change, bool) { return c.planWrite(key, value), true })
}

// writeAllShared stores all of the records, or none.
func (c *Cluster) writeAllShared(records map[string][]byte) error {
	return c.changeShared(func() (shared.Change, bool) {
		return c.shared.PlanWrites(c.self.BootID, records, time.Now()), len(records) > 0
	})
}

// spreadShared returns once every node that answers has this one's shared records, and at
// least one, if any is alive.
func (c *Cluster) spreadShared(ctx context.Context) error {
	if c.members != nil {
		c.awaitNodes(ctx, func(p cluster.Member) bool { return p.Alive })
	}
	return c.awaitCopy(ctx)
}

func (c *Cluster) planWrite(key string, value []byte) shared.Change {
	return c.shared.PlanWrite(c.self.BootID, key, value, time.Now())
}

func (c *Cluster) applyShared(key string, value []byte) { c.directory.Put("", key, value) }

// changeShared stores a change, and only then shows it. plan may read c.shared,
// which nothing else changes meanwhile.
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

// awaitCopy returns once a second node has this one's shared records on disk,
// or at once if no other is alive.
func (c *Cluster) awaitCopy(ctx context.Context) error {
	if c.members == nil {
		return nil
	}
	others := slices.Clone(c.members.Others())
	slices.SortFunc(others, func(a, b member.Member) int { return cmp.Compare(c.roundTrips.to(a.Name), c.roundTrips.to(b.Name)) })
	others = slices.DeleteFunc(others, func(m member.Member) bool { return m.Name == c.self.Name })
	var failures []error
	for _, m := range others[:min(len(others), maxCopyAttempts)] {
		err := c.askToPull(ctx, m.Target(), ackTimeout+4*c.roundTrips.to(m.Name))
		if err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	if len(failures) == 0 {
		return nil
	}
	return machine.Errorf(machine.ErrNoAnswer,
		"the change is stored on this node and will spread, but no second node confirmed it: %s", errors.Join(failures...).Error())
}

// awaitNodes has some of the other nodes fetch this one's shared records now, and names
// those that did not.
func (c *Cluster) awaitNodes(ctx context.Context, wanted func(cluster.Member) bool) (unconfirmed []string) {
	const atOnce = 32
	peers := slices.DeleteFunc(c.Peers(), func(p cluster.Member) bool { return p.Name == c.self.Name || !wanted(p) })
	for i, err := range tasks.EachUpTo(atOnce, peers, func(p cluster.Member) error {
		if !p.Alive {
			return machine.ErrUnreachable
		}
		return c.askToPull(ctx, peer.Target{Name: p.Name, Addr: p.Addr}, ackTimeout+4*p.RoundTrip)
	}) {
		if err != nil {
			unconfirmed = append(unconfirmed, peers[i].Name)
		}
	}
	return unconfirmed
}
