package mirrors

// This file is the loop that gives a primary its mirror and its witness, and ends a copy that has been replaced.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/hostd/internal/register"
	"rouse/internal/model/machine"
)

const (
	// Only memory is read at each tendInterval, unless something is amiss. A failure is tried again after tendRetry.
	tendInterval = time.Second
	tendRetry    = 3 * time.Second
	// partnerTimeout bounds a call that may have to fetch an image.
	partnerTimeout = 20 * time.Minute
	// unnamedFor is how long a new copy waits for the roles to name it.
	unnamedFor = time.Minute
)

// tendClock is what the loop remembers between its turns.
type tendClock struct {
	wasNamed    bool
	retryAt     time.Time
	failedIn    uint64
	witnessTold witnessCheck
	// unlinkedAt is when the mirror began to be out of reach through no fault of the primary's, in epoch unlinkedIn.
	unlinkedAt time.Time
	unlinkedIn uint64
}

func (c *volumeCopy) tend() {
	ticker := time.NewTicker(tendInterval)
	defer ticker.Stop()
	for {
		if network := c.network.Load(); network != nil {
			_ = c.tending.with(c.ctx, func() error { return c.turn(network) }) // the problem is published
		}
		select {
		case <-ticker.C:
		case <-c.tendDue:
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *volumeCopy) turn(network *Network) error {
	v := c.entry().Volume
	learnErr := c.learn(machine.LatestRoles(&v, network.Volumes(c.app)))
	roles := c.roles()
	c.wasNamed = c.wasNamed || c.isNamedIn(roles)
	if roles.Epoch == 0 || roles.Epoch == c.failedIn && time.Now().Before(c.retryAt) || c.ctx.Err() != nil {
		return nil
	}
	err := c.arranging.with(c.ctx, func() error { return c.fitMachine(network) })
	if roles.Primary == c.self {
		err = cmp.Or(err, c.tendPrimary(network, roles))
	} else {
		err = cmp.Or(err, c.tendSecondary(network, roles))
	}
	if err = cmp.Or(learnErr, err); err != nil {
		c.retryAt = time.Now().Add(tendRetry)
		c.failedIn = roles.Epoch
	}
	c.setProblem(&c.tendProblem, err)
	return cmp.Or(c.publish(), err)
}

func (c *volumeCopy) tendPrimary(network *Network, roles machine.Roles) error {
	v := c.entry()
	unlinked := c.staysUnlinked(network, roles)
	lost := roles.Mirror.ID == "" || c.isLost(network, roles.Mirror) || unlinked
	switch {
	case c.damage() != "" && roles.InSync && c.hasJob():
		return fmt.Errorf("its machine is a job, which a takeover would end for good. For that, run `rouse volumes promote %s --app %s`", roles.Mirror.ID, c.app)
	case c.damage() != "" && roles.InSync:
		return c.askMirrorToTakeOver(roles, nil)
	case c.damage() != "":
		return nil
	case v.Copies <= 1 && roles.Mirror.ID != "":
		return c.propose(roles, "a volume no longer has a mirror", func(r *machine.Roles) { *r = machine.Roles{Primary: c.self} })
	case v.Copies <= 1:
		return nil
	case lost && roles.InSync: // after this no majority is needed, so no copy is made in vain
		return c.explainNoMajority(c.propose(roles, "a volume's mirror is lost, and is voted out", func(r *machine.Roles) { r.InSync = false }))
	case lost:
		isBack := func() bool { return c.serverState().Linked || c.roles().InSync }
		return c.replaceMirror(network, roles, func(string) string { return "" }, isBack)
	}
	witnessErr := c.keepWitness(network, roles)
	return cmp.Or(c.keepMirrorFollowing(network), witnessErr)
}

// staysUnlinked reports whether a mirror has been out of sync and out of reach for RebuildAfter, although its host is up.
func (c *volumeCopy) staysUnlinked(network *Network, roles machine.Roles) bool {
	state := c.serverState()
	host, _ := network.Peer(roles.Mirror.Node)
	if roles.InSync || state.Linked || state.Failure != "" || !host.Alive || c.unlinkedIn != roles.Epoch {
		c.unlinkedIn = roles.Epoch
		c.unlinkedAt = time.Now()
	}
	return time.Since(c.unlinkedAt) > max(c.RebuildAfter, time.Minute)
}

// replaceMirror makes a copy on a host to which objection has none, and names it the mirror. The old
// mirror, if it still exists, stays until the new one is in sync. It stays the mirror if by then it isBack.
func (c *volumeCopy) replaceMirror(network *Network, roles machine.Roles, objection func(host string) string, isBack func() bool) error {
	ctx, cancel := context.WithTimeout(c.ctx, partnerTimeout)
	defer cancel()
	request := c.followRequest()
	var needs machine.Config
	if request.Standby != nil {
		needs = request.Standby.Config.VolumeHostNeeds()
	}
	notHere := func(host string) string {
		if host == c.Node {
			return "has the primary"
		}
		if node, _ := network.Peer(host); !node.CopiesVolumes {
			return "has a release of Rouse without mirrors, and needs an upgrade"
		}
		return objection(host)
	}
	created, err := network.PlaceVolume(ctx, request.Primary, needs, notHere, func(host string) (machine.Volume, error) {
		return call(ctx, c.Keeper, host, callCreateMirror, request)
	})
	if err != nil {
		return fmt.Errorf("it gets no new mirror: %w", err)
	}
	if isBack() {
		_, err := network.DestroyVolume(ctx, created)
		return err
	}
	wanted := machine.Roles{Primary: c.self, Mirror: machine.Voter{Node: created.Host, ID: created.ID}, Witness: roles.Witness}
	if roles.Witness.ID == "" || roles.Witness.Node == created.Host {
		wanted.Witness = c.enrolWitness(c.witnessCandidates(network, created.Host))
	}
	err = c.propose(roles, "a volume has a new mirror", func(r *machine.Roles) { *r = wanted })
	if err != nil && c.roles().Mirror != wanted.Mirror { // should the roles yet name it, it counts as lost
		_, _ = network.DestroyVolume(ctx, created) // its host destroys one that stays unnamed
	}
	return err
}

func (c *volumeCopy) tendSecondary(network *Network, roles machine.Roles) error {
	if roles.Mirror != c.self {
		return c.endIfReplaced(roles)
	}
	node, _ := network.Peer(roles.Primary.Node)
	switch {
	case c.damage() != "", node.Alive && !roles.InSync:
		return nil
	case !roles.InSync:
		return c.errNotInSync(roles)
	case !node.Alive && roles.Witness.ID == "":
		return c.errNoMajority(roles, errors.New("the volume has no witness"))
	}
	listed := slices.ContainsFunc(network.Volumes(c.app), func(v machine.Volume) bool { return v.ID == roles.Primary.ID })
	if node.Alive && !listed { // it may have come back with an empty disk
		ctx, cancel := context.WithTimeout(c.ctx, voteTimeout)
		defer cancel()
		_, _ = c.ask(ctx, roles.Primary, register.Request{Known: roles})
	}
	lost := c.isLost(network, roles.Primary) // first, since it times the primary's absence
	if witness, _ := network.Peer(roles.Witness.Node); !node.Alive && !witness.Alive {
		return c.errNoMajority(roles, fmt.Errorf("its witness %s is down too", roles.Witness.Node))
	}
	if !lost {
		return nil
	}
	for _, m := range network.Machines(c.app) {
		if m.Config.Mount().Volume == roles.Primary.ID && c.machine() == nil {
			return fmt.Errorf("the mirror has no standby, and its takeover would end machine %s for good. For that, run `rouse volumes promote %s --app %s`", m.ID, c.self.ID, c.app)
		}
	}
	return c.takeOver(c.ctx, nil)
}

// isReplaced reports whether the copy is not, and will never be, one of the volume's.
func (c *volumeCopy) isReplaced(roles machine.Roles) bool {
	record, _ := c.votes.Get(c.self.ID)
	return !c.isNamedIn(roles) && (c.wasNamed || time.Since(record.EnrolledAt) > unnamedFor)
}

// endIfReplaced destroys a copy that has been replaced, once its data cannot be anybody's last resort.
func (c *volumeCopy) endIfReplaced(roles machine.Roles) error {
	_, hasVote := c.votes.Get(c.self.ID) // one that has only lost its vote has all its data
	useless := hasVote && c.damage() != "" || c.serverState().Torn
	if !c.isReplaced(roles) || !useless && !roles.InSync && roles.Mirror.ID != "" {
		return nil
	}
	c.log.Info("a copy of a volume has been replaced, and is destroyed")
	_, err := c.destroyTending(c.ctx)
	return err
}

// Destroy deletes a volume that no machine has, and first its mirror. A mirror goes with its standby, and is then rebuilt.
func (k *Keeper) Destroy(app, id string) (destroyed machine.Volume, err error) {
	c := k.find(id)
	if c == nil || c.app != app {
		if destroyed, err = k.Volumes.Destroy(app, id); err == nil {
			err = k.votes.Remove(id)
		}
		return destroyed, err
	}
	ctx, cancel := context.WithTimeout(k.Tasks.Context(), time.Minute)
	defer cancel()
	err = c.tending.with(ctx, func() (err error) {
		destroyed, err = c.destroyTending(ctx)
		return err
	})
	return destroyed, err
}

func (c *volumeCopy) destroyTending(ctx context.Context) (destroyed machine.Volume, err error) {
	err = c.arranging.with(ctx, func() error {
		if err := c.makeUnused(ctx); err != nil {
			return err
		}
		return c.guarding.with(ctx, func() (err error) {
			destroyed, err = c.Volumes.DestroyAfter(c.app, c.self.ID, c.abandonGuarded)
			return err
		})
	})
	return destroyed, err
}

// makeUnused destroys a primary's mirror, which would otherwise take over, or a mirror's standby.
func (c *volumeCopy) makeUnused(ctx context.Context) error {
	roles := c.roles()
	m := c.machine()
	switch {
	case roles.Primary != c.self && m != nil:
		return c.destroyMachine(ctx, m.ID)
	case roles.Primary != c.self, roles.Mirror.ID == "", m != nil: // the last is refused
		return nil
	}
	network := c.network.Load()
	if network == nil {
		return errNoNetwork
	}
	if _, known := network.Peer(roles.Mirror.Node); !known {
		return nil
	}
	_, err := network.DestroyVolume(ctx, machine.Volume{App: c.app, ID: roles.Mirror.ID, Host: roles.Mirror.Node})
	if err != nil && !errors.Is(err, machine.ErrNotFound) {
		return fmt.Errorf("the volume's mirror on %s has to go first: %w", roles.Mirror.Node, err)
	}
	return nil
}

// abandonGuarded ends the keeping of a copy that is certain to be erased.
func (c *volumeCopy) abandonGuarded() {
	c.unlinkGuarded()
	c.Keeper.mu.Lock()
	delete(c.copies, c.self.ID)
	c.Keeper.mu.Unlock()
	c.end()
	_ = c.votes.Remove(c.self.ID) // dismissWitnesses tries again
}
