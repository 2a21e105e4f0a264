package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// groupMachines sorts a process group's machines by what a deploy does with them.
type groupMachines struct {
	// owned holds the owner's machines, and standbys the standbys, on hosts that can be reached. Both are oldest first.
	owned, standbys []api.Machine
	// unreachable holds every other machine that is not retired.
	unreachable []api.Machine
}

func machinesOf(machines []api.Machine, group string) (r groupMachines) {
	for _, m := range machines {
		switch {
		case groupOf(m) != group, m.Retired:
		case m.HostStatus != api.HostOK:
			r.unreachable = append(r.unreachable, m)
		case m.Config.IsStandby():
			r.standbys = append(r.standbys, m)
		case !m.OnDemand:
			r.owned = append(r.owned, m)
		}
	}
	return r
}

func isOwned(m api.Machine) bool { return !m.OnDemand && !m.Config.IsStandby() }

func (c *change) keepStandbys(ctx context.Context) error {
	machines, err := c.machines(ctx)
	kept := map[string]bool{}
	for i := 0; i < len(machines) && err == nil; i++ {
		if group := groupOf(machines[i]); !kept[group] {
			kept[group] = true
			err = c.keepStandby(ctx, group)
		}
	}
	return err
}

// keepStandby leaves a group with exactly one standby, or none if its config wants none. The
// standby has the config of the owner's machines, and watches those in the primary region.
func (c *change) keepStandby(ctx context.Context, group string) error {
	machines, err := c.machines(ctx)
	if err != nil || group == "" { // no deploy made a machine that is in no group
		return err
	}
	r := machinesOf(machines, group)
	if slices.ContainsFunc(r.unreachable, isOwned) {
		return nil // the standby may be the only machine that serves
	}
	var kept api.Machine
	if len(r.owned) > 0 && r.owned[0].Config.WantsStandby() {
		if kept, err = c.provideStandby(ctx, r, machines); err != nil {
			return err
		}
		if err := c.awaitWarm(ctx, kept); err != nil {
			return err
		}
	}
	for _, m := range slices.Concat(r.standbys, r.unreachable) {
		if m.Config.IsStandby() && m.ID != kept.ID {
			c.say("Destroying the standby %s on %s", m.ID, m.Host)
			if err := c.destroy(ctx, m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *change) provideStandby(ctx context.Context, r groupMachines, machines []api.Machine) (api.Machine, error) {
	model := modelOf(r.owned)
	config := model.Config
	region := r.owned[0].Region
	if primary := config.Env[machine.EnvPrimaryRegion]; slices.ContainsFunc(r.owned, func(m api.Machine) bool { return m.Region == primary }) {
		region = primary
	}
	watched := slices.DeleteFunc(slices.Clone(r.owned), func(m api.Machine) bool { return m.Region != region })
	elsewhere := otherRegions(config, region)
	for _, regions := range [][]string{{region}, elsewhere} {
		if standby, err := c.standbyIn(ctx, regions, model, watched, r.standbys, machines); err != nil || standby.ID != "" {
			return standby, err
		}
	}
	if hosts, _ := c.Client.Hosts(ctx); len(hosts) > 1 {
		c.say("%s has no standby: no other host in %s can take one", c.app, strings.Join(append([]string{region}, elsewhere...), ", "))
	}
	return api.Machine{}, nil
}

// awaitWarm waits while a warm standby's host boots, checks and suspends it.
func (c *change) awaitWarm(ctx context.Context, standby api.Machine) (err error) {
	if !standby.Config.IsWarmStandby() || c.Detach {
		return nil
	}
	began := time.Now()
	for standby.State != machine.Suspended {
		elapsed := time.Since(began)
		waitingFor, failure := progressOf(standby, elapsed)
		switch {
		case failure != nil:
			return fmt.Errorf("standby %s %w%s", standby.ID, failure, c.lastOutput(ctx, standby))
		case waitingFor == "" && standby.State == machine.Started && standby.InFlight != machine.InFlight{}:
			return nil // it is serving, and is suspended when it is no longer needed
		case standby.State.Asleep() && elapsed > prewarmGrace, elapsed > c.Timeout:
			c.say("Warning: the standby %s is %s, and not yet warm: its host may lack room", standby.ID, standby.State)
			return nil
		}
		time.Sleep(pollInterval)
		if standby, err = c.Client.Machine(ctx, c.app, standby.ID); err != nil {
			return err
		}
	}
	if time.Since(began) > pollInterval {
		c.say("The standby %s is warm", standby.ID)
	}
	return nil
}

// prewarmGrace is how long a host gets to begin booting a warm standby.
const prewarmGrace = 5 * time.Second

// standbyIn returns a standby in one of the regions: an existing one, brought up to date, or a
// new one. It returns the zero Machine if no host there has room.
func (c *change) standbyIn(ctx context.Context, regions []string, model api.Machine, watched, existing, all []api.Machine) (api.Machine, error) {
	if len(regions) == 0 {
		return api.Machine{}, nil
	}
	for _, m := range existing {
		if m.Host == watched[0].Host || !slices.Contains(regions, m.Region) {
			continue
		}
		if kept, err := c.updateStandby(ctx, m, model, idsNotOn(m.Host, watched)); !hasCode(err, api.CodeNoRoom) {
			return kept, err
		}
	}
	// A host with none of the watched machines is best. Failing that, one without the oldest will do.
	for _, apart := range [][]api.Machine{watched, watched[:1]} {
		req := standbyLike(model, idsNotOn("", apart))
		req.Name = freeName(groupOf(model)+"-standby", all)
		req.Region = strings.Join(regions, ",")
		created, err := c.place(ctx, req)
		if err == nil {
			c.say("Created the standby %s on %s in %s", created.ID, created.Host, created.Region)
			return c.updateStandby(ctx, created, model, idsNotOn(created.Host, watched))
		}
		if !hasCode(err, api.CodeNoRoom) {
			return api.Machine{}, err
		}
	}
	return api.Machine{}, nil
}

// otherRegions returns those that a config allows, apart from one.
func otherRegions(config machine.Config, region string) []string {
	return slices.DeleteFunc(slices.Clone(config.Wake.Regions), func(other string) bool { return other == region })
}

// idsNotOn returns the ids of the machines that are not on a host.
func idsNotOn(host string, machines []api.Machine) (ids []string) {
	for _, m := range machines {
		if m.Host != host {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func standbyLike(model api.Machine, watched []string) api.MachineRequest {
	config := withoutTrial(model.Config)
	config.Standbys = watched
	return copyOf(model, config)
}

// updateStandby gives a standby the config and secrets of model, and has it watch the given machines.
func (c *change) updateStandby(ctx context.Context, standby, model api.Machine, watched []string) (api.Machine, error) {
	if sameVersion(standby, model) && slices.Equal(standby.Config.Standbys, watched) {
		return standby, nil
	}
	c.say("Updating the standby %s on %s", standby.ID, standby.Host)
	return c.Client.UpdateMachine(context.WithoutCancel(ctx), c.app, standby.ID, standbyLike(model, watched))
}
