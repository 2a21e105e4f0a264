package mirrors

// This file is the loop that keeps a copy's server in step with the register.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"rouse/hostd/internal/register"
	"rouse/hostd/internal/volumeserver"
	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const (
	guardRetry = 250 * time.Millisecond
	linkRetry  = 500 * time.Millisecond
	// progressInterval is how often the journal gets news of a mirror that is catching up.
	progressInterval = 5 * time.Second
)

// guard waits for a nudge alone while nothing is amiss, so a volume at rest costs it nothing.
func (c *volumeCopy) guard() {
	defer func() {
		c.guarding <- struct{}{} // whoever has it is about to see that ctx has ended
		defer func() { <-c.guarding }()
		c.releaseServerGuarded()
	}()
	for c.ctx.Err() == nil {
		err := c.guarding.with(c.ctx, c.stepGuarded)
		c.setProblem(&c.guardProblem, err)
		var retry <-chan time.Time
		if err = cmp.Or(err, c.publish()); err != nil {
			retry = time.After(guardRetry)
		} else if c.retire() {
			return
		}
		select {
		case <-c.guardDue:
		case <-retry:
		case <-c.ctx.Done():
		}
	}
}

func (c *volumeCopy) stepGuarded() error {
	if err := c.ctx.Err(); err != nil { // the volume may have been destroyed
		return err
	}
	if err := c.enrolGuarded(); err != nil {
		return err
	}
	roles := c.roles()
	state, err := c.assumeGuarded(c.roleIn(roles))
	switch {
	case state.Failure != "":
		return c.handleFailureGuarded(roles, state)
	case err != nil:
		return err
	case c.damage() != "":
		return nil
	case state.PrimarySilent && roles.InSync && c.network.Load() != nil:
		c.Tasks.Go(func() { c.network.Load().OnSilence(c.app) })
		return nil
	case c.hasOpenProposal() && !state.Starved:
		_, err := c.proposeGuarded(roles, roles, "a vote that was left open is finished")
		if err == nil || roles.Primary != c.self {
			return err
		}
	case roles.Primary != c.self, roles.Mirror.ID == "":
		return nil
	}
	if state.FailedMirror == roles.Mirror.ID {
		c.setGone(roles.Mirror)
	}
	var linkErr error
	if !state.Linked && state.FailedMirror != roles.Mirror.ID {
		state, linkErr = c.relinkGuarded(roles, state)
	}
	switch {
	case !roles.InSync && state.CaughtUp:
		return c.voteInGuarded(roles)
	case state.Starved, !roles.InSync && state.Duty == volumeserver.Paired:
		_, err := c.voteOutGuarded(roles, "a volume's mirror does not answer, and is voted out")
		return c.explainNoMajority(err)
	}
	return linkErr
}

// hasOpenProposal reports whether the copy has accepted a proposal of its own that has not been chosen. Whoever
// proposes next may have to complete that, and by then it could make a damaged copy the primary.
func (c *volumeCopy) hasOpenProposal() bool {
	record, _ := c.votes.Get(c.self.ID)
	return record.AcceptedIn.Proposer == c.self.ID
}

// enrolGuarded gives a vote to a volume that is to get its first mirror. A copy that has lost its
// vote cannot know what it has promised, and counts as damaged.
func (c *volumeCopy) enrolGuarded() error {
	if _, found := c.votes.Get(c.self.ID); found {
		return nil
	}
	v := c.entry()
	roles := v.Mirroring.Roles
	if roles.Epoch == 0 {
		roles = machine.Roles{Epoch: 1, Primary: c.self}
	}
	if roles.Primary == c.self && roles.Mirror.ID == "" {
		return c.votes.Enrol(c.self.ID, c.app, v.SeriesID(), roles)
	}
	lost := "its node has lost the record of which copy is the newest"
	if roles.Primary == c.self {
		lost += fmt.Sprintf(". If no mirror takes over, and this is the copy to keep, run `rouse volumes promote %s --app %s --force`", c.self.ID, c.app)
	}
	return cmp.Or(c.edit(func(m *machine.Mirroring) { m.Damage = cmp.Or(m.Damage, lost) }), errors.New(lost))
}

func (c *volumeCopy) roleIn(roles machine.Roles) volumeserver.Role {
	role := volumeserver.Role{Epoch: roles.Epoch, Era: roles.Era(), Partner: roles.Mirror.ID}
	switch {
	case roles.Primary != c.self:
		role.Duty = volumeserver.Mirror
		role.Partner = roles.Primary.ID
	case roles.Mirror.ID == "":
		role.Duty = volumeserver.Single
	case roles.InSync:
		role.Duty = volumeserver.Paired
	default:
		role.Duty = volumeserver.Alone
	}
	return role
}

// assumeGuarded gives the server a role, and first starts it if it does not run.
func (c *volumeCopy) assumeGuarded(role volumeserver.Role) (volumeserver.State, error) {
	if c.server == nil {
		if err := c.holdServerGuarded(); err != nil {
			return volumeserver.State{}, err
		}
	}
	state, err := volumeserver.Assume(c.ctx, c.path, role)
	if errors.Is(err, volumeserver.ErrNotRunning) {
		c.releaseServerGuarded()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
	return state, err
}

// holdServerGuarded keeps the server running while its machine sleeps, so that a wake finds the link open.
func (c *volumeCopy) holdServerGuarded() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	server, err := c.Volumes.Connect(c.self.ID)
	if err != nil {
		return err
	}
	c.server = server
	c.Tasks.Go(func() {
		defer tasks.Signal(c.guardDue)
		server.Watch(func(volumeserver.State) { tasks.Signal(c.guardDue) })
	})
	return nil
}

func (c *volumeCopy) releaseServerGuarded() {
	if c.server != nil {
		c.server.Close()
		c.server = nil
	}
}

// unlinkGuarded lets the server end, unless a machine has it.
func (c *volumeCopy) unlinkGuarded() {
	_ = volumeserver.Unlink(c.ctx, c.path) // it fails if no server runs
	c.releaseServerGuarded()
}

// stopServerGuarded returns once the copy's file may be changed without the server. No machine may have it mounted.
func (c *volumeCopy) stopServerGuarded(torn bool) error {
	c.unlinkGuarded()
	if err := c.Volumes.AwaitUnused(c.self.ID); err != nil {
		return err
	}
	return volumeserver.Distrust(c.path, torn)
}

// handleFailureGuarded gives a copy up if the other has all the data. The only good copy is kept, as an
// unmirrored volume would be, and is tried afresh by a new server once its machine has stopped.
func (c *volumeCopy) handleFailureGuarded(roles machine.Roles, state volumeserver.State) error {
	failure := fmt.Errorf("the disk of %s has failed: %s", c.Node, state.Failure)
	if roles.Primary != c.self || roles.InSync {
		tasks.Signal(c.tendDue)
		return c.edit(func(m *machine.Mirroring) { m.Damage = cmp.Or(m.Damage, failure.Error()) })
	}
	if state.Duty == volumeserver.Paired {
		_, err := c.voteOutGuarded(roles, "a volume's disk has failed before its mirror was in sync")
		return cmp.Or(err, failure)
	}
	if !state.Mounted && time.Now().After(c.linkRetryAt) {
		const retryAfterFailure = time.Minute
		c.linkRetryAt = time.Now().Add(retryAfterFailure)
		c.releaseServerGuarded()
	}
	return failure
}

// voteInGuarded puts a mirror that has caught up in sync. The server waits for the mirror from before
// the roles say so, and a flush proves that the mirror has everything up to then.
func (c *volumeCopy) voteInGuarded(roles machine.Roles) error {
	wanted := roles
	wanted.InSync = true
	role := c.roleIn(wanted)
	ctx, cancel := context.WithTimeout(c.ctx, voteTimeout)
	defer cancel()
	state, err := c.assumeGuarded(role)
	if err == nil && state.Role != role {
		err = errRolesChanged
	}
	if err == nil {
		err = volumeserver.Wake(ctx, c.path, false)
	}
	if err != nil {
		_, _ = c.voteOutGuarded(roles, "a volume's mirror did not get in sync") // the next step tries again
		return err
	}
	_, err = c.proposeGuarded(roles, wanted, "a volume's mirror is in sync")
	return err
}

func (c *volumeCopy) voteOutGuarded(roles machine.Roles, why string) (machine.Roles, error) {
	wanted := roles
	wanted.InSync = false
	return c.proposeGuarded(roles, wanted, why)
}

func (c *volumeCopy) explainNoMajority(err error) error {
	if !errors.Is(err, register.ErrNoMajority) {
		return err
	}
	return fmt.Errorf("writes wait, since %w. If the mirror's host is down, run `rouse volumes promote %s --app %s --force`", err, c.self.ID, c.app)
}

// setProblem logs a problem when it begins.
func (c *volumeCopy) setProblem(problem *string, err error) {
	text := ""
	if err != nil && c.ctx.Err() == nil && !errors.Is(err, errRolesChanged) && !errors.Is(err, errNoNetwork) {
		text = fmt.Sprintf("%.400s", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if text != "" && *problem == "" {
		c.log.Warn("a mirrored volume has a problem", "error", text)
	}
	*problem = text
}

// publish puts the copy's roles and condition in the volume's record, from where gossip takes them.
func (c *volumeCopy) publish() error {
	_, err := c.Volumes.Edit(c.self.ID, func(v *machine.Volume) error {
		before := v.Mirroring
		now := machine.Mirroring{Roles: before.Roles, Damage: before.Damage}
		if record, found := c.votes.Get(v.ID); found {
			now.Roles = record.Known
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		now.Problem = cmp.Or(c.guardProblem, c.tendProblem)
		if now.Primary == c.self && !now.InSync && v.Copies > 1 {
			now.BehindSince = cmp.Or(before.BehindSince, time.Now().UTC())
			now.BehindMB = before.BehindMB
			if now != before || time.Since(c.publishedAt) > progressInterval {
				now.BehindMB = c.state.BehindBytes >> 20
				c.publishedAt = time.Now()
			}
		}
		v.Mirroring = now
		return nil
	})
	return err
}

// retire ends the keeping of a volume that has one copy, and is to have no other.
func (c *volumeCopy) retire() bool {
	c.Keeper.mu.Lock()
	defer c.Keeper.mu.Unlock()
	if c.needsKeeping(c.entry().Volume) {
		return false
	}
	delete(c.copies, c.self.ID)
	c.end()
	return true
}
