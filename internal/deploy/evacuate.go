package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"rouse/internal/api"
	"rouse/internal/appconfig"
	"rouse/internal/client"
)

// spreadTime lets every edge hear of a new machine before the old one goes.
const spreadTime = time.Second

// Evacuation moves every app off a host, which takes no new machines. It can be run
// again after a failure.
type Evacuation struct {
	Client *client.Client
	Host   string
	// Timeout is how long each new machine gets to become ready.
	Timeout  time.Duration
	Progress io.Writer
}

// Run gives each of the owner's machines on the host a successor, and each standby
// there another. If the host can be reached, its machines then finish their requests
// and are destroyed. An app that cannot be moved keeps no other from moving.
func (e *Evacuation) Run(ctx context.Context) error {
	return e.eachApp(ctx, "was not moved", func(d *Deploy) error { return d.leave(ctx, e.Host) })
}

// RestoreStandbys gives a standby to each process group that wants one and has none.
func (e *Evacuation) RestoreStandbys(ctx context.Context) error {
	return e.eachApp(ctx, "may have no standby", func(d *Deploy) error { return d.keepStandbys(ctx) })
}

func (e *Evacuation) eachApp(ctx context.Context, failure string, act func(*Deploy) error) error {
	apps, err := e.Client.Apps(ctx)
	for _, app := range apps {
		if failed := act(&Deploy{Client: e.Client, App: &appconfig.App{Name: app.Name}, Timeout: e.Timeout, Progress: e.Progress}); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s %s: %w", app.Name, failure, failed))
		}
	}
	return err
}

func (d *Deploy) keepStandbys(ctx context.Context) error {
	machines, err := d.Client.Machines(ctx, d.App.Name)
	kept := map[string]bool{}
	for i := 0; i < len(machines) && err == nil; i++ {
		if group := groupOf(machines[i]); !kept[group] {
			kept[group], err = true, d.keepStandby(ctx, group)
		}
	}
	return err
}

// leave moves one machine at a time, and looks afresh before each.
func (d *Deploy) leave(ctx context.Context, host string) error {
	for moved := false; ; moved = true {
		machines, err := d.Client.Machines(ctx, d.App.Name)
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
			return errors.Join(d.keepStandbys(ctx), d.refuseVolumes(ctx, host))
		} else if i < 0 {
			return d.refuseVolumes(ctx, host)
		}
		switch old := machines[i]; {
		case old.OnDemand, old.Retired:
		case len(old.Config.Mounts) > 0:
			d.say("Machine %s of %s goes with its volume, and has no successor: the next deploy gives the app an empty one", old.ID, d.App.Name)
		case old.Config.IsStandby():
			err = d.copyStandby(ctx, old, machines)
		default:
			err = d.succeed(ctx, old, machines)
		}
		if err == nil {
			err = d.retire(context.WithoutCancel(ctx), machines[i])
		}
		if err != nil {
			return err
		}
	}
}

// copyStandby does without a copy if there is no room for one, unless old is on duty.
func (d *Deploy) copyStandby(ctx context.Context, old api.Machine, machines []api.Machine) error {
	config := old.Config
	config.Standbys = watchable(config.Standbys, machines)
	onDuty := old.HostStatus == api.HostOK && slices.ContainsFunc(machines, func(m api.Machine) bool {
		return m.HostStatus != api.HostOK && slices.Contains(config.Standbys, m.ID)
	})
	if !config.IsStandby() {
		if !slices.ContainsFunc(machines, func(m api.Machine) bool { return isOwned(m) && groupOf(m) == groupOf(old) }) {
			return d.succeed(ctx, old, machines) // it is all that is left
		}
		return nil
	}
	next, err := d.Client.CreateMachine(context.WithoutCancel(ctx), d.App.Name, api.MachineRequest{
		Name: freeName(groupOf(old)+"-standby", machines), Region: anyRegion(old), Config: &api.RequestConfig{Config: config},
	})
	switch {
	case err == nil:
		d.say("The standby %s on %s takes the place of %s of %s", next.ID, next.Host, old.ID, d.App.Name)
		time.Sleep(spreadTime)
	case onDuty:
		return fmt.Errorf("standby %s serves for a lost host, which `rouse hosts remove` retires, and has nowhere to go: %w", old.ID, err)
	case hasCode(err, api.CodeNoRoom):
		d.say("Standby %s of %s has nowhere to go", old.ID, d.App.Name)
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
func (d *Deploy) succeed(ctx context.Context, old api.Machine, machines []api.Machine) (err error) {
	req := api.MachineRequest{Config: &api.RequestConfig{Config: old.Config.Plain()}, SkipLaunch: old.State.Asleep()}
	watchers := slices.DeleteFunc(slices.Clone(machines), func(m api.Machine) bool {
		return m.HostStatus != api.HostOK || m.Retired || !slices.Contains(m.Config.Standbys, old.ID)
	})
	var next api.Machine
	lost := old.HostStatus != api.HostOK
	if lost && len(watchers) > 0 {
		req.SkipLaunch = req.SkipLaunch && watchers[0].State.Asleep()
		next, err = d.Client.UpdateMachine(context.WithoutCancel(ctx), d.App.Name, watchers[0].ID, req)
		watchers = watchers[1:]
	} else {
		if req.Name, req.Region = freeName(groupOf(old), machines), old.Region; lost {
			req.Region = anyRegion(old) // its whole region may be
		}
		next, err = d.Client.CreateMachine(context.WithoutCancel(ctx), d.App.Name, req)
	}
	if err != nil {
		return err
	}
	d.say("Machine %s on %s takes the place of %s of %s", next.ID, next.Host, old.ID, d.App.Name)
	if !req.SkipLaunch && !lost { // a lost machine is no better than a failing one
		if err := d.verify(ctx, next); err != nil {
			return errors.Join(err, d.destroy(context.WithoutCancel(ctx), next))
		}
	}
	for _, standby := range watchers {
		if config := standby.Config; standby.Host != next.Host && err == nil {
			config.Standbys = slices.DeleteFunc(watchable(config.Standbys, machines), func(id string) bool { return id == old.ID })
			config.Standbys = append(config.Standbys, next.ID)
			_, err = d.refresh(ctx, standby, config)
		}
	}
	if err != nil { // the move has happened, and must not be made twice
		d.say("Warning: a standby does not yet watch machine %s: %v", next.ID, err)
	}
	if !lost {
		time.Sleep(spreadTime)
	}
	return nil
}
