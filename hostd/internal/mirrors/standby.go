package mirrors

// This file keeps a standby on the mirror's host, like the primary's machine. The primary's host says what
// that is, and no deploy touches the standby. A machine whose copy is no longer the primary is destroyed.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// followRequest tells a mirror's host what the primary's has.
type followRequest struct {
	Primary machine.Volume `json:"primary"`
	// Standby is nil if the mirror is to have none. Its config has the primary's volume.
	Standby *cluster.Order `json:"standby,omitempty"`
}

// shown returns the volume's record with the newest roles.
func (c *volumeCopy) shown() machine.Volume {
	v := c.entry().Volume
	v.Mirroring.Roles = c.roles()
	return v
}

func (c *volumeCopy) followRequest() followRequest {
	request := followRequest{Primary: c.shown()}
	if m := c.machine(); m != nil && !m.Config.RunsOnce() && m.State != machine.Destroying {
		request.Standby = &cluster.Order{App: c.app, AppLifetime: m.AppLifetime, Config: m.Config, Secrets: m.Secrets, Cordoned: m.Cordoned}
		request.Standby.Config.Standbys = []string{m.ID}
	}
	return request
}

// applyTo gives a mirror what it takes over with.
func (r followRequest) applyTo(mirror *machine.Volume) {
	mirror.Copies = r.Primary.Copies
	mirror.SnapshotPolicy = r.Primary.SnapshotPolicy
	mirror.Snapshots = r.Primary.Snapshots
}

// isMetBy reports whether a mirror's machine, which may be nil, is the standby that is asked for.
func (r followRequest) isMetBy(m *machine.Spec) bool {
	if r.Standby == nil || m == nil {
		return r.Standby == nil && m == nil
	}
	wanted := cluster.Order{Config: r.Standby.Config.WithVolume(m.Config.Mount().Volume), Secrets: r.Standby.Secrets}
	return m.Cordoned == r.Standby.Cordoned && sameJSON(wanted, cluster.Order{Config: m.Config, Secrets: m.Secrets})
}

// sameJSON compares as the journal and gossip would, to which an empty list is a missing one.
func sameJSON[T cluster.Order | machine.Volume](a, b T) bool {
	first, _ := json.Marshal(a) // these types always encode
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

// isFollowed reports whether gossip shows the mirror as a request would leave it.
func (c *volumeCopy) isFollowed(network *Network, request followRequest) bool {
	roles := request.Primary.Mirroring.Roles
	var standby *machine.Spec
	for _, m := range network.Machines(c.app) {
		if m.Config.Mount().Volume == roles.Mirror.ID {
			standby = m.Spec
		}
	}
	return request.isMetBy(standby) && slices.ContainsFunc(network.Volumes(c.app), func(listed machine.Volume) bool {
		wanted := listed
		request.applyTo(&wanted)
		return listed.ID == roles.Mirror.ID && listed.Mirroring.Roles == roles && listed.Mirroring.Damage == "" && sameJSON(wanted, listed)
	})
}

// keepMirrorFollowing calls the mirror's host only if something has changed.
func (c *volumeCopy) keepMirrorFollowing(network *Network) error {
	request := c.followRequest()
	mirror := request.Primary.Mirroring.Mirror
	if node, _ := network.Peer(mirror.Node); !node.Alive || c.isFollowed(network, request) {
		return nil
	}
	return c.tellMirror(network, request)
}

func (c *volumeCopy) tellMirror(network *Network, request followRequest) error {
	ctx, cancel := context.WithTimeout(c.ctx, partnerTimeout)
	defer cancel()
	mirror := request.Primary.Mirroring.Mirror
	_, err := call(ctx, c.Keeper, mirror.Node, callFollow, request)
	if errors.Is(err, machine.ErrNotFound) {
		c.setGone(mirror)
	}
	if err != nil {
		return fmt.Errorf("its mirror on %s lacks the right standby: %w", mirror.Node, err)
	}
	network.Refresh(ctx, mirror.Node)
	return nil
}

// createMirrorHere makes an empty copy, which waits for the roles to name it.
func (k *Keeper) createMirrorHere(_ context.Context, r followRequest) (machine.Volume, error) {
	if r.Standby != nil {
		if err := k.Machines.Expect(r.Primary.App, &r.Standby.Config); err != nil {
			return machine.Volume{}, machine.Errorf(machine.ErrNoRoom, "%s", err.Error()) // so that another host is tried
		}
	}
	roles := r.Primary.Mirroring.Roles
	return k.Volumes.CreateMirror(r.Primary, func(mirror *machine.Volume) error {
		r.applyTo(mirror)
		mirror.Mirroring.Roles = roles
		return k.votes.Enrol(mirror.ID, mirror.App, mirror.SeriesID(), roles)
	})
}

func (k *Keeper) followHere(ctx context.Context, r followRequest) (bool, error) {
	roles := r.Primary.Mirroring.Roles
	c, err := k.copyHere(roles.Mirror.ID, roles)
	if err != nil {
		return false, err
	}
	if damage := c.damage(); damage != "" {
		return false, machine.Errorf(machine.ErrNotFound, "%s", damage)
	}
	if m := c.machine(); r.Standby != nil && (m == nil || !slices.Equal(m.Config.Images(), r.Standby.Config.Images())) {
		// The image comes before the lock, which a takeover needs.
		if err := k.Machines.Expect(c.app, &r.Standby.Config); err != nil {
			return false, errors.New(err.Error()) // an image that is not found is no copy that is gone
		}
	}
	err = c.arranging.with(ctx, func() error { return c.follow(ctx, r) })
	if err != nil {
		return false, errors.New(err.Error())
	}
	return true, c.publish()
}

func (c *volumeCopy) follow(ctx context.Context, r followRequest) error {
	if roles := c.roles(); roles.Primary != r.Primary.Mirroring.Primary || roles.Mirror != c.self {
		return errRolesChanged
	}
	_, err := c.Volumes.Edit(c.self.ID, func(v *machine.Volume) error {
		r.applyTo(v)
		return nil
	})
	m := c.machine()
	if err == nil && m != nil && (r.Standby == nil || !m.Config.IsStandby()) {
		err = c.destroyMachine(ctx, m.ID)
		m = nil
	}
	if err != nil || r.Standby == nil || m != nil && r.isMetBy(m.Spec) {
		return err
	}
	order := *r.Standby
	order.Config = order.Config.WithVolume(c.self.ID)
	if m == nil {
		_, err = c.Machines.Create(order)
		return err
	}
	if _, err := c.Machines.Update(ctx, m.ID, machine.Update{Config: order.Config, Secrets: order.Secrets}); err != nil {
		return err
	}
	return c.Machines.Cordon(ctx, m.ID, order.Cordoned)
}

// fitMachine finishes a change of roles that the copy's machine has yet to follow.
func (c *volumeCopy) fitMachine(network *Network) error {
	roles := c.roles()
	m := c.machine()
	switch {
	case m == nil:
		return nil
	case roles.Primary == c.self && m.Config.IsStandby():
		return c.promoteMachine(network, m, nil)
	case roles.Primary != c.self && (!m.Config.IsStandby() || c.isReplaced(roles)):
		c.log.Info("a machine's copy of its volume is not the primary, so it is destroyed", "machine", m.ID)
		return c.destroyMachine(c.ctx, m.ID)
	}
	return nil
}

// destroyMachine also succeeds if a move or the owner has just destroyed the machine.
func (c *volumeCopy) destroyMachine(ctx context.Context, id string) error {
	if err := c.Machines.DestroyDrained(ctx, id); !errors.Is(err, machine.ErrNotFound) {
		return err
	}
	return nil
}

// promoteMachine starts the standby if start says so, or without start if its primary was running.
func (c *volumeCopy) promoteMachine(network *Network, standby *machine.Status, start *bool) error {
	service := standby.Config.Service()
	runs := service == nil || !service.Autostarts() || service.Autostop == machine.AutostopOff || service.MinMachinesRunning > 0
	for _, primary := range network.Machines(c.app) {
		if slices.Contains(standby.Config.Standbys, primary.ID) && primary.State != machine.Failed {
			runs = !primary.State.Asleep()
		}
	}
	if start != nil {
		runs = *start
	}
	c.log.Warn("a standby takes over with its volume's mirror", "machine", standby.ID)
	if err := c.Machines.Promote(c.ctx, standby.ID, runs); !errors.Is(err, machine.ErrLaunch) { // that shows in the machine's state
		return err
	}
	return nil
}
