package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"rouse/internal/model/api"
)

// spreadTime lets every edge hear of a new machine before the old one goes.
const spreadTime = time.Second

// Evacuation moves every app off a host, which takes no new machines. It can be run
// again after a failure.
type Evacuation struct {
	Options
	Host string
}

// Run gives each of the owner's machines on the host a successor, and each standby
// there another. If the host can be reached, its machines then finish their requests
// and are destroyed. An app that cannot be moved keeps no other from moving.
func (e *Evacuation) Run(ctx context.Context) error {
	return e.eachApp(ctx, "was not moved", func(c *change) error { return c.leave(ctx, e.Host) })
}

// RestoreStandbys gives a standby to each process group that wants one and has none.
func (e *Evacuation) RestoreStandbys(ctx context.Context) error {
	return e.eachApp(ctx, "may have no standby", func(c *change) error {
		if _, err := c.takeOver(ctx); err != nil {
			return err
		}
		return c.keepStandbys(ctx)
	})
}

func (e *Evacuation) eachApp(ctx context.Context, failure string, act func(*change) error) error {
	apps, err := e.Client.Apps(ctx)
	for _, app := range apps {
		c, end := begin(ctx, e.Options, app.Name, "upkeep of host "+e.Host)
		failed := act(c)
		end()
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("%s %s: %w", app.Name, failure, failed))
		}
	}
	return err
}

// leave moves one machine at a time, and looks afresh before each.
func (c *change) leave(ctx context.Context, host string) error {
	for moved := false; ; moved = true {
		machines, err := c.Client.Machines(ctx, c.app)
		if slices.ContainsFunc(machines, func(m api.Machine) bool { return m.Host == host }) {
			machines, err = c.takeOver(ctx)
		}
		if err != nil {
			return err
		}
		i := slices.IndexFunc(machines, func(m api.Machine) bool {
			if m.HostStatus == api.HostOK {
				return m.Host == host && len(m.Config.Mounts) == 0
			}
			return m.Host == host && !m.Retired
		})
		if i < 0 && moved {
			return errors.Join(c.keepStandbys(ctx), c.refuseVolumes(ctx, host))
		} else if i < 0 {
			return c.refuseVolumes(ctx, host)
		}
		switch old := machines[i]; {
		case old.OnDemand, old.Retired, old.Config.AutoDestroy && old.HostStatus != api.HostOK:
		case old.Config.AutoDestroy:
			return fmt.Errorf("machine %s is a one-off job, which must not run twice: wait for its end, or destroy it", old.ID)
		case len(old.Config.Mounts) > 0:
			c.say("Machine %s of %s goes with its volume, and has no successor: the next deploy gives the app an empty one", old.ID, c.app)
		case old.Config.IsStandby():
			err = c.copyStandby(ctx, old, machines)
		default:
			err = c.succeed(ctx, old, machines)
		}
		if err == nil {
			err = c.retire(context.WithoutCancel(ctx), machines[i])
		}
		if err != nil {
			return err
		}
	}
}

// copyStandby does without a copy if there is no room for one, unless old is on duty.
func (c *change) copyStandby(ctx context.Context, old api.Machine, machines []api.Machine) error {
	config := old.Config
	config.Standbys = watchable(config.Standbys, machines)
	onDuty := old.HostStatus == api.HostOK && slices.ContainsFunc(machines, func(m api.Machine) bool {
		return m.HostStatus != api.HostOK && slices.Contains(config.Standbys, m.ID)
	})
	if !config.IsStandby() {
		if !slices.ContainsFunc(machines, func(m api.Machine) bool { return isOwned(m) && groupOf(m) == groupOf(old) }) {
			return c.succeed(ctx, old, machines) // it is all that is left
		}
		return nil
	}
	req := copyOf(old, config)
	req.Name, req.Region = freeName(groupOf(old)+"-standby", machines), anyRegion(old)
	next, err := c.place(ctx, req)
	switch {
	case err == nil:
		c.say("The standby %s on %s takes the place of %s of %s", next.ID, next.Host, old.ID, c.app)
		time.Sleep(spreadTime)
	case onDuty:
		return fmt.Errorf("standby %s serves for a lost host, which `rouse hosts remove` retires, and has nowhere to go: %w", old.ID, err)
	case hasCode(err, api.CodeNoRoom):
		c.say("Standby %s of %s has nowhere to go", old.ID, c.app)
		return nil
	}
	return err
}

func watchable(ids []string, machines []api.Machine) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		return !slices.ContainsFunc(machines, func(m api.Machine) bool { return m.ID == id && !m.Retired })
	})
}

// anyRegion lists a machine's region, and then the others that its app allows.
func anyRegion(m api.Machine) string {
	return strings.Join(append([]string{m.Region}, otherRegions(m.Config, m.Region)...), ",")
}

// succeed puts another machine in the place of old: its standby if old is lost, and
// otherwise a new one. That runs if old did.
func (c *change) succeed(ctx context.Context, old api.Machine, machines []api.Machine) (err error) {
	req := copyOf(old, old.Config.WithoutStandbys())
	req.SkipLaunch = old.State.Asleep()
	req.SkipServiceRegistration = old.Cordoned
	watchers := slices.DeleteFunc(slices.Clone(machines), func(m api.Machine) bool {
		return m.HostStatus != api.HostOK || m.Retired || !slices.Contains(m.Config.Standbys, old.ID)
	})
	var next api.Machine
	lost := old.HostStatus != api.HostOK
	if lost && len(watchers) > 0 {
		req.SkipLaunch = req.SkipLaunch && watchers[0].State.Asleep()
		next, err = c.Client.UpdateMachine(context.WithoutCancel(ctx), c.app, watchers[0].ID, req)
		watchers = watchers[1:]
	} else {
		req.Name = freeName(groupOf(old), machines)
		req.Region = old.Region
		if lost {
			req.Region = anyRegion(old) // its whole region may be
		}
		next, err = c.place(ctx, req)
	}
	if err != nil {
		return err
	}
	c.say("Machine %s on %s takes the place of %s of %s", next.ID, next.Host, old.ID, c.app)
	if !req.SkipLaunch && !lost { // a lost machine is no better than a failing one
		if err := c.verify(ctx, next); err != nil {
			return errors.Join(err, c.destroy(context.WithoutCancel(ctx), next))
		}
	}
	for _, standby := range watchers {
		if standby.Host != next.Host && err == nil {
			watched := slices.DeleteFunc(watchable(standby.Config.Standbys, machines), func(id string) bool { return id == old.ID })
			_, err = c.refresh(ctx, standby, standby, append(watched, next.ID))
		}
	}
	if err != nil { // the move has happened, and must not be made twice
		c.say("Warning: a standby does not yet watch machine %s: %v", next.ID, err)
	}
	if !lost {
		time.Sleep(spreadTime)
	}
	return nil
}
