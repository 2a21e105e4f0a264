package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
)

// lifetimeAmong returns the lifetime for a stack that has these apps. A new service of a stack that
// expires does so too, and a stack that does not expire cannot begin to.
func (s *Stack) lifetimeAmong(ctx context.Context, apps []api.App) (time.Duration, error) {
	if s.Lifetime == 0 {
		var longest time.Duration
		for _, app := range apps {
			if app.Lifetime == 0 {
				return 0, nil
			}
			// Any app can claim to be of the stack, and one with no release may be only a late machine.
			if s.hasApp(app.Name) && app.Release != 0 {
				longest = max(longest, app.Lifetime.Std())
			}
		}
		return longest, nil
	}
	for _, service := range s.Project.Services {
		app, err := s.Client.App(ctx, service.AppName)
		if err != nil {
			continue // checkNames reports what matters of it
		}
		if err := client.CheckCanExpire(app, s.Lifetime); err != nil {
			return 0, err
		}
	}
	return s.Lifetime, nil
}

// hasApp reports whether an app is that of a service in the stack's file.
func (s *Stack) hasApp(name string) bool {
	for _, service := range s.Project.Services {
		if service.AppName == name {
			return true
		}
	}
	return false
}

// forksByMount gives the fork to the mount that has its source's name, or else to the app's only one.
func (d *Deploy) forksByMount() (map[string]cluster.ForkSource, error) {
	if d.Fork == (cluster.ForkSource{}) {
		return nil, nil
	}
	forks := map[string]cluster.ForkSource{}
	for _, group := range d.App.Groups {
		if name := group.Config.Mount().Name; name == d.Fork.Volume {
			return map[string]cluster.ForkSource{name: d.Fork}, nil
		} else if name != "" {
			forks[name] = d.Fork
		}
	}
	if len(forks) != 1 {
		return nil, fmt.Errorf("%s mounts no volume named %s, so a fork of %s has nowhere to go", d.App.Name, d.Fork.Volume, d.Fork)
	}
	return forks, nil
}

// checkForks finds, before any service has changed, a fork that would go nowhere.
func (s *Stack) checkForks(deploys []*serviceDeploy) error {
	for service, source := range s.Forks {
		i := slices.IndexFunc(deploys, func(d *serviceDeploy) bool { return d.stack().Service == service })
		if i < 0 {
			return fmt.Errorf("the stack has no service %s for the fork of %s", service, source)
		}
		if _, err := deploys[i].forksByMount(); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) forkVolume(ctx context.Context, req api.VolumeRequest, source cluster.ForkSource) (id string, err error) {
	req.ForkOf = source.String()
	fork, err := c.Client.CreateVolume(ctx, c.app, req)
	if err != nil {
		return "", err
	}
	if fork.ForkOf == "" { // release 1.0.0 has made an empty volume
		return "", errors.Join(
			errors.New("the node at ROUSE_API has a release of Rouse that forks no volume: upgrade it, or use another node"),
			c.Client.DestroyVolume(context.WithoutCancel(ctx), c.app, fork.ID),
		)
	}
	c.say("Forked %s as volume %s (%s, %d GB) on %s", source, fork.ID, fork.Name, fork.SizeGB, fork.Host)
	return fork.ID, nil
}
