package deploy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"rouse/internal/client/appconfig"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// OneOff is a machine that belongs to no process group, so that no deploy changes it.
type OneOff struct {
	Options
	App, Name, Region string
	// Config is what to run. If it has no image, the app's deployed config fills it in.
	Config machine.Config
}

// Start creates the machine, and leaves it running.
func (o *OneOff) Start(ctx context.Context) (api.Machine, error) {
	c, end := begin(ctx, o.Options, o.App, "a one-off machine")
	defer end()
	req, err := o.request(ctx, c)
	if err != nil {
		return api.Machine{}, err
	}
	return c.place(ctx, req)
}

// Run runs the machine to its end, passes its input and output on, and destroys it.
func (o *OneOff) Run(ctx context.Context, streams JobIO) (*machine.Exit, error) {
	c, end := begin(ctx, o.Options, o.App, "a one-off machine")
	defer end()
	req, err := o.request(ctx, c)
	if err != nil {
		return nil, err
	}
	return c.runJob(ctx, req, streams)
}

func (o *OneOff) request(ctx context.Context, c *change) (req api.MachineRequest, err error) {
	config := o.Config
	region := o.Region
	if config.Image == "" {
		model, err := c.defaultMachine(ctx)
		if err != nil {
			return req, err
		}
		config = inheritFrom(config, model.Config)
		if len(config.Mounts) == 0 {
			region = cmp.Or(region, model.Region)
		}
	} else {
		if c.hosts, err = c.Client.Hosts(ctx); err != nil {
			return req, err
		}
		image, err := c.provideImage(ctx, &Deploy{App: &appconfig.App{}, Image: config.Image})
		if err != nil {
			return req, err
		}
		created, err := c.Client.CreateAppIfMissing(ctx, c.app)
		if err != nil {
			return req, err
		}
		if created {
			c.say("Created app %s, which did not exist", c.app)
		}
		config = c.withImage(image, config)
	}
	req = request(config)
	req.Name = o.Name
	req.Region = region
	req.SkipLaunch = config.Schedule.IsCron() // its first run is at the time that it names
	return req, nil
}

// defaultMachine returns a machine of the newest release, from the group "app" or else the first group by name.
func (c *change) defaultMachine(ctx context.Context) (api.Machine, error) {
	machines, err := c.machines(ctx)
	machines = slices.DeleteFunc(machines, func(m api.Machine) bool { return groupOf(m) == "" || m.Retired || m.Cordoned })
	if err != nil || len(machines) == 0 {
		return api.Machine{}, cmp.Or(err, fmt.Errorf("%s has no deployed machine to take an image from: name an image, or run `rouse deploy`", c.app))
	}
	rank := func(m api.Machine) string {
		if groupOf(m) == "app" {
			return ""
		}
		return groupOf(m)
	}
	return slices.MinFunc(machines, func(a, b api.Machine) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Config.Release(), a.Config.Release()))
	}), nil
}

// inheritFrom completes a one-off's config with what the app's programs need. It takes nothing
// that would bring requests or the app's volume.
func inheritFrom(own, app machine.Config) machine.Config {
	env := maps.Clone(app.Env)
	delete(env, machine.EnvProcessGroup)
	if env == nil {
		env = map[string]string{}
	}
	maps.Copy(env, own.Env)
	own.Image = app.Image
	own.Env = env
	own.Files = app.Files
	own.Stop = app.Stop
	own.Guest = own.Guest.Or(app.Guest)
	own.Wake = machine.Wake{Isolation: app.Wake.Isolation, HostLabels: app.Wake.HostLabels}
	if own.Init.Entrypoint == nil {
		own.Init.Entrypoint = app.Init.Entrypoint
	}
	return own
}
