package mirrors

// This file makes a mirror the primary: because the primary is lost, because its owner says so, or for a move.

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

// edgeGrace is how long the edges get to hear of a promoted standby, before requests are sent to look for it.
const edgeGrace = 100 * time.Millisecond

// TakeOver makes a mirror that is in sync the primary, if a majority agrees, and promotes its standby. It is safe to repeat.
func (k *Keeper) TakeOver(ctx context.Context, id string) error {
	c, err := k.copyHere(id, machine.Roles{})
	if err != nil {
		return err
	}
	return c.takeOver(ctx, nil)
}

// takeOver passes start on to promoteMachine.
func (c *volumeCopy) takeOver(ctx context.Context, start *bool) error {
	return c.becomePrimary(ctx, start, func(roles machine.Roles) error {
		if !roles.InSync || roles.Mirror != c.self {
			return c.errNotInSync(roles)
		}
		if damage := c.damage(); damage != "" {
			return machine.Errorf(machine.ErrPrecondition, "volume %s is damaged: %s", c.self.ID, damage)
		}
		chosen, err := c.proposeGuarded(roles, roles.Promoted(), "a volume's mirror takes over")
		if errors.Is(err, register.ErrNoMajority) {
			return c.errNoMajority(roles, err)
		}
		if err == nil && chosen.Primary != c.self {
			return errRolesChanged
		}
		return err
	})
}

func (c *volumeCopy) errNoMajority(roles machine.Roles, cause error) error {
	return machine.Errorf(machine.ErrPrecondition,
		"the mirror on %s cannot take over, since %w. If %s is down, run `rouse volumes promote %s --app %s --force`",
		c.Node, cause, roles.Primary.Node, c.self.ID, c.app)
}

func (c *volumeCopy) errNotInSync(roles machine.Roles) error {
	return machine.Errorf(machine.ErrPrecondition,
		"the copy on %s is not in sync, and may lack writes that %s has acknowledged. To give those up, run `rouse volumes promote %s --app %s --force`",
		c.Node, roles.Primary.Node, c.self.ID, c.app)
}

// becomePrimary calls win, with guarding held, until the copy is the primary. The server then drops its link,
// which is the fence, and only after that can the machine start.
func (c *volumeCopy) becomePrimary(ctx context.Context, start *bool, win func(machine.Roles) error) error {
	network := c.network.Load()
	if network == nil {
		return errNoNetwork
	}
	return c.arranging.with(ctx, func() error {
		if err := c.guarding.with(ctx, func() error { return c.winGuarded(win) }); err != nil {
			return err
		}
		_ = c.publish() // the guard tries again
		if m := c.machine(); m != nil && m.Config.IsStandby() {
			return c.promoteMachine(network, m, start)
		}
		return nil
	})
}

func (c *volumeCopy) winGuarded(win func(machine.Roles) error) error {
	const maxTries = 3 // a copy may have to learn some epochs first
	for try := 1; c.roles().Primary != c.self; try++ {
		roles := c.roles()
		state, err := c.assumeGuarded(c.roleIn(roles))
		if err == nil && state.Torn {
			err = machine.Errorf(machine.ErrPrecondition,
				"the copy on %s was being brought up to date, and is part old and part new: wait for %s, or restore a snapshot", c.Node, roles.Primary.Node)
		}
		if err == nil {
			err = win(roles)
		}
		if err != nil && (!errors.Is(err, errRolesChanged) || try == maxTries) {
			return err
		}
	}
	_, err := c.assumeGuarded(c.roleIn(c.roles()))
	return err
}

// Force makes a copy the only primary without a vote. Its owner vouches that the other copy's machine does not run.
func (k *Keeper) Force(ctx context.Context, id string) error {
	c, err := k.copyHere(id, machine.Roles{})
	if err != nil {
		return err
	}
	if c.roles().Primary == c.self {
		err = c.guarding.with(ctx, func() error { return c.forceGuarded(c.roles()) })
	}
	if err == nil {
		err = c.becomePrimary(ctx, nil, c.forceGuarded)
	}
	return err
}

func (c *volumeCopy) forceGuarded(roles machine.Roles) error {
	defer c.nudge()
	forced := roles.Forced(c.self)
	if forced.Witness.Node == c.Node {
		forced.Witness = machine.Voter{}
	}
	// Nothing that the copy has promised matters in a new era, so this also gives it back a vote that it has lost.
	_, err := c.votes.Answer(c.self.ID, register.Request{Known: forced})
	if errors.Is(err, machine.ErrNotFound) {
		v := c.entry()
		err = c.votes.Enrol(v.ID, v.App, v.SeriesID(), forced)
	}
	if err != nil {
		return err
	}
	c.log.Warn("a copy of a volume is made the primary by force", "epoch", forced.Epoch)
	return c.edit(func(m *machine.Mirroring) { m.Damage = "" })
}

type takeOverRequest struct {
	Roles machine.Roles `json:"roles"`
	Start *bool         `json:"start,omitempty"`
}

func (c *volumeCopy) askMirrorToTakeOver(roles machine.Roles, start *bool) error {
	ctx, cancel := context.WithTimeout(c.ctx, partnerTimeout)
	defer cancel()
	_, err := call(ctx, c.Keeper, roles.Mirror.Node, callTakeOver, takeOverRequest{roles, start})
	if vote, failed := c.ask(ctx, roles.Mirror, register.Request{Known: roles}); failed == nil {
		err = cmp.Or(err, c.learn(vote.Known))
	}
	return err
}

func (k *Keeper) takeOverHere(_ context.Context, r takeOverRequest) (bool, error) {
	c, err := k.copyHere(r.Roles.Mirror.ID, r.Roles)
	if err != nil {
		return false, err
	}
	err = c.takeOver(c.ctx, r.Start)
	telling, cancel := context.WithTimeout(c.ctx, edgeGrace)
	defer cancel()
	k.network.Load().TellEdges(telling)
	return err == nil, err
}

// Moved is the outcome of a move: the primary afterwards, and how long requests were held.
type Moved struct {
	Primary machine.Voter
	Pause   time.Duration
}

// Move takes one of a volume's copies to the named host, or with "" to another. A mirror is rebuilt there. A
// primary changes places with its mirror, which is first rebuilt there if it is elsewhere. ctx may carry a lease's nonce.
func (k *Keeper) Move(ctx context.Context, primaryID, movingID, to string) (moved Moved, err error) {
	c, err := k.copyHere(primaryID, machine.Roles{})
	if err != nil {
		return moved, err
	}
	network := k.network.Load()
	err = c.tending.with(ctx, func() error {
		roles := c.roles()
		movesPrimary := movingID == primaryID
		if roles.Primary != c.self || !movesPrimary && movingID != roles.Mirror.ID {
			return errRolesChanged
		}
		mirror, _ := network.Peer(roles.Mirror.Node)
		if !movesPrimary || !mirror.Alive || to != "" && to != mirror.Name || to == "" && mirror.Cordoned {
			if err := c.replaceMirror(network, roles, objectionTo(roles.Mirror.Node, to), func() bool { return false }); err != nil {
				return err
			}
		}
		if err := c.awaitInSync(ctx, network); err != nil {
			return err
		}
		if !movesPrimary {
			return c.keepMirrorFollowing(network)
		}
		moved.Pause, err = c.handOver(ctx, network)
		return err
	})
	moved.Primary = c.roles().Primary
	return moved, cmp.Or(err, c.publish())
}

func objectionTo(old, chosen string) func(host string) string {
	return func(host string) string {
		switch {
		case host == old:
			return "has the mirror now"
		case chosen != "" && host != chosen:
			return "was not chosen"
		}
		return ""
	}
}

// awaitInSync keeps the standby up to date meanwhile. It fails if the mirror has had no link for a while.
func (c *volumeCopy) awaitInSync(ctx context.Context, network *Network) error {
	const patience, poll = 30 * time.Second, 20 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	for linkedAt := time.Now(); !c.roles().InSync; {
		if err := c.keepMirrorFollowing(network); err != nil && c.serverState().Linked {
			return err
		}
		if c.serverState().Linked {
			linkedAt = time.Now()
		}
		if time.Since(linkedAt) > patience || !tasks.Pause(ctx, poll) {
			return cmp.Or(ctx.Err(), fmt.Errorf("the mirror of volume %s is not getting in sync: %s", c.self.ID, c.entry().Mirroring.Problem))
		}
	}
	return nil
}

// handOver stops the machine, and has the mirror take over. If that does not, the machine starts again.
func (c *volumeCopy) handOver(ctx context.Context, network *Network) (pause time.Duration, err error) {
	if c.hasJob() {
		return 0, machine.Errorf(machine.ErrPrecondition, "machine %s is a job, and has no standby: destroy it before you move its volume", c.entry().MachineID)
	}
	told := c.followRequest()
	if err := c.tellMirror(network, told); err != nil {
		return 0, err
	}
	began := time.Now()
	var takeOverErr error
	err = c.Machines.HandOverVolume(ctx, c.app, c.self.ID, func(before *machine.Status) {
		if now := c.followRequest().Standby; (now == nil) != (told.Standby == nil) || now != nil && !sameJSON(*now, *told.Standby) {
			takeOverErr = machine.Errorf(machine.ErrPrecondition, "the volume's machine has just changed: try again")
			return
		}
		if takeOverErr = volumeserver.Drain(ctx, c.path); takeOverErr == nil {
			takeOverErr = c.askMirrorToTakeOver(c.roles(), new(before != nil && !before.State.Asleep()))
			tasks.Pause(ctx, edgeGrace)
		}
	})
	if c.roles().Primary != c.self {
		return time.Since(began), nil
	}
	return 0, cmp.Or(takeOverErr, err, errRolesChanged)
}
