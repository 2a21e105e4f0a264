package deploy

import (
	"cmp"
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
	apps, err := e.Client.Apps(ctx)
	for _, app := range apps {
		d := &Deploy{Client: e.Client, App: &appconfig.App{Name: app.Name}, Timeout: e.Timeout, Progress: e.Progress}
		if failed := d.leave(ctx, e.Host); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s was not moved: %w", app.Name, failed))
		}
	}
	return err
}

func (d *Deploy) leave(ctx context.Context, host string) error {
	machines, err := d.Client.Machines(ctx, d.App.Name)
	leaving := slices.DeleteFunc(slices.Clone(machines), func(m api.Machine) bool { return m.Host != host })
	if err != nil || len(leaving) == 0 {
		return err
	}
	for _, m := range leaving {
		if isOwned(m) && !isReplaced(m, machines) {
			if err := d.succeed(ctx, m, machines); err != nil {
				return err
			}
		}
	}
	for _, m := range leaving {
		if err := d.keepStandby(ctx, groupOf(m), host); err != nil {
			return err
		}
	}
	for _, m := range leaving {
		if m.HostStatus == api.HostOK {
			if err := d.Client.RetireMachine(ctx, d.App.Name, m.ID); err != nil && !isGone(err) {
				return err
			}
			d.say("Machine %s of %s has left %s", m.ID, d.App.Name, host)
		}
	}
	return nil
}

// succeed puts another machine in the place of old: its standby if old is lost, and
// otherwise a new one. That runs if old did.
func (d *Deploy) succeed(ctx context.Context, old api.Machine, machines []api.Machine) (err error) {
	config, lost := old.Config.Plain(), old.HostStatus != api.HostOK
	req := api.MachineRequest{Config: &api.RequestConfig{Config: config}, SkipLaunch: old.State.Asleep()}
	if lost {
		req.Config.Replaces = []string{old.Version}
	}
	var next api.Machine
	if i := slices.IndexFunc(machines, func(m api.Machine) bool {
		return lost && m.HostStatus == api.HostOK && slices.Contains(m.Config.Standbys, old.ID) && !slices.ContainsFunc(d.created, sameID(m))
	}); i >= 0 {
		req.SkipLaunch = req.SkipLaunch && machines[i].State.Asleep()
		next, err = d.Client.UpdateMachine(context.WithoutCancel(ctx), d.App.Name, machines[i].ID, req)
	} else {
		req.Name, req.Region = freeName(cmp.Or(groupOf(old), "app"), slices.Concat(machines, d.created)), old.Region
		if lost { // its whole region may be
			req.Region = strings.Join(append([]string{old.Region}, config.Wake.Regions...), ",")
		}
		next, err = d.Client.CreateMachine(context.WithoutCancel(ctx), d.App.Name, req)
	}
	if err != nil {
		return err
	}
	d.say("Machine %s on %s takes the place of %s of %s", next.ID, next.Host, old.ID, d.App.Name)
	if d.created = append(d.created, next); !req.SkipLaunch {
		err = d.verify(ctx, next)
	}
	switch {
	case lost:
		return err
	case err != nil:
		return errors.Join(err, d.destroy(context.WithoutCancel(ctx), next))
	}
	time.Sleep(spreadTime)
	if err := d.Client.RetireMachine(context.WithoutCancel(ctx), d.App.Name, old.ID); !isGone(err) {
		return err
	}
	return nil
}

func sameID(m api.Machine) func(api.Machine) bool {
	return func(other api.Machine) bool { return other.ID == m.ID }
}
