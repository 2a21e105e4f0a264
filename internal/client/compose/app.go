package compose

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"rouse/internal/client/appconfig"
	"rouse/internal/model/cluster"
	"rouse/internal/model/imageref"
	"rouse/internal/model/machine"
)

// Images is what the cluster has been given for a service. The zero value stands for images that declare
// nothing, and gives a config that is only good for showing.
type Images struct {
	// Pinned has the image of each of Service.Programs.
	Pinned []imageref.Pinned
	// Bundle holds all of Service.LocalPaths, each under its name in Parts.
	Bundle string
	Parts  map[string]string
}

// LocalPaths returns the project's files and directories that the service mounts, sorted.
func (s *Service) LocalPaths() (paths []string) {
	for _, p := range s.Programs {
		paths = slices.AppendSeq(paths, maps.Values(p.localPaths))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// App returns the service's app, with one process group. Its Stack lacks only the release.
func (s *Service) App(images Images) (_ *appconfig.App, warnings []string, err error) {
	if images.Pinned == nil {
		images = s.placeholders()
	}
	app := *s.base
	config := app.Groups[0].Config
	var containers []machine.ContainerConfig
	var checks []machine.Check
	for i, p := range s.Programs {
		container, more := p.containerFor(images.Pinned[i], images)
		containers = append(containers, container)
		warnings = append(warnings, more...)
		check, err := p.checkFor(images.Pinned[i].Declared)
		if err != nil && images.Bundle != placeholderBundle {
			return nil, nil, err
		}
		if check != nil {
			checks = append(checks, *check)
		}
		if check != nil && len(s.Programs) > 1 {
			checks[len(checks)-1].Container = container.Name
			containers[i].Healthchecks = []machine.ContainerCheck{p.forDependents(check)}
		}
		if app.Rollout.WaitTimeout == 0 && p.bootTime.Std() > 2*time.Minute {
			app.Rollout.WaitTimeout = p.bootTime
		}
	}
	stack := s.stack
	stack.Wave = s.Wave
	config.Stack = &stack
	config.Init.Hostname = s.hostname
	config.Guest = config.Guest.Or(s.size())
	setPrograms(&config, containers)
	setMount(&config)
	s.setServices(&config, checks, images.Pinned[0].Declared)
	if len(config.Mounts) > 0 && app.Rollout.Strategy.RunsSideBySide() { // it may be the default of the whole stack
		app.Rollout.Strategy = cluster.Rolling
	}
	app.Groups = []cluster.Group{{Name: app.Groups[0].Name, Config: config}}
	if len(app.Command.Config.Init.Cmd) > 0 {
		app.Command.Config = releaseCommand(app.Command.Config, &config, containers[0])
	}
	return &app, warnings, config.Validate()
}

var placeholderBundle = imageref.Bundle("sha256:" + strings.Repeat("0", 64))

func (s *Service) placeholders() Images {
	images := Images{Bundle: placeholderBundle, Parts: map[string]string{}}
	for _, p := range s.Programs {
		images.Pinned = append(images.Pinned, imageref.Pinned{Name: cmp.Or(p.Source.Build.Image, "(built)")})
	}
	for _, local := range s.LocalPaths() {
		images.Parts[local] = path.Base(local)
	}
	return images
}

// containerFor completes a program with its image, and with what that declares and the file leaves open.
func (p *Program) containerFor(image imageref.Pinned, images Images) (c machine.ContainerConfig, warnings []string) {
	c = p.container
	c.Image = image.Name
	c.Binds = slices.Clone(c.Binds)
	for i, bind := range c.Binds {
		if local := p.localPaths[bind.Path]; local != "" {
			c.Binds[i].Bundle = images.Bundle
			c.Binds[i].Source = images.Parts[local]
		}
	}
	for _, volume := range image.Declared.Volumes {
		volume = path.Join("/", volume)
		// As in Docker, only a mount at the very path takes the place of the image's volume. One above it keeps the data too.
		covered := slices.ContainsFunc(p.container.Binds, func(b machine.Bind) bool {
			return b.Path == volume || b.VolumeDir != "" && strings.HasPrefix(volume, b.Path+"/")
		})
		if !covered {
			c.Binds = append(c.Binds, machine.Bind{Path: volume, VolumeDir: anonymousDir(p.Name, volume)})
		}
	}
	if c.Stop.Signal == "" {
		if err := c.Stop.Signal.UnmarshalText([]byte(image.Declared.StopSignal)); err != nil {
			warnings = append(warnings, fmt.Sprintf("the STOPSIGNAL of %s cannot be sent, so it gets SIGTERM: set stop_signal: %v", p.Name, err))
		}
		c.Stop.Signal = cmp.Or(c.Stop.Signal, "SIGTERM")
	}
	return c, warnings
}

// checkFor returns the program's health check, or nil.
func (p *Program) checkFor(declared imageref.Declared) (*machine.Check, error) {
	check := p.check
	if !p.setsCheck {
		check = declared.Healthcheck
	}
	if check == nil && p.needsCheck {
		return nil, fmt.Errorf("another service waits for %s to be healthy, and neither it nor its image has a healthcheck", p.Name)
	}
	return check, nil
}

// forDependents returns a program's check in the form that the other containers of its machine wait for.
func (p *Program) forDependents(check *machine.Check) machine.ContainerCheck {
	seconds := func(d machine.Duration) int { return int((d.Std() + time.Second - 1) / time.Second) }
	return machine.ContainerCheck{
		Exec:             &machine.ExecProbe{Command: check.Command},
		Interval:         seconds(check.Interval),
		Timeout:          seconds(check.Timeout),
		GracePeriod:      seconds(check.GracePeriod),
		FailureThreshold: p.retries,
	}
}

// size adds up the programs' limits.
func (s *Service) size() (size machine.Guest) {
	for _, p := range s.Programs {
		size.MemoryMB += cmp.Or(p.size.MemoryMB, defaultMemoryMB)
		size.CPUs += p.size.CPUs
	}
	return size
}

// setPrograms has a config run some containers. What x-rouse has put in the config wins.
func setPrograms(config *machine.Config, containers []machine.ContainerConfig) {
	own := containers[0]
	config.Image = own.Image
	config.Restart.Policy = cmp.Or(config.Restart.Policy, own.Restart.Policy)
	config.Restart.MaxRetries = cmp.Or(config.Restart.MaxRetries, own.Restart.MaxRetries)
	if len(containers) > 1 {
		const longestStop = machine.Duration(5 * time.Minute)
		var together machine.Duration
		for i, container := range containers {
			together += container.Stop.Timeout
			containers[i].Env = maps.Clone(container.Env)
			maps.DeleteFunc(containers[i].Env, func(name, _ string) bool { return config.Env[name] != "" })
		}
		config.Stop.Timeout = cmp.Or(config.Stop.Timeout, min(together, longestStop))
		config.Containers = containers
		return
	}
	config.Init = machine.Init{
		Exec: own.Exec, Entrypoint: own.Entrypoint, Cmd: own.Cmd, User: own.User, WorkDir: own.WorkDir, Hostname: config.Init.Hostname,
	}
	config.Env = over(own.Env, config.Env)
	config.Files = slices.Concat(own.Files, config.Files)
	config.Binds = own.Binds
	config.Stop = config.Stop.Or(own.Stop)
}

func over(below, above map[string]string) map[string]string {
	env := maps.Clone(below)
	maps.Copy(env, above)
	return env
}

// setMount gives a config its one volume, if any program has a directory in that.
func setMount(config *machine.Config) {
	used := volumeDirsIn(config.AllBinds())
	if len(used) == 0 {
		config.Mounts = nil
		return
	}
	mount := cmp.Or(config.Mount(), defaultMount)
	mount.Path = used[0].Path
	config.Mounts = []machine.Mount{mount}
}

// setServices has the health checks decide when the machine is ready, and gives a service that publishes
// nothing a portless one, which lets its stack reach it and wake it.
func (s *Service) setServices(config *machine.Config, checks []machine.Check, declared imageref.Declared) {
	switch {
	case config.Jobs != nil:
	case s.RunsOnce:
		config.Services = nil
		config.Restart = machine.Restart{Policy: machine.RestartNo}
		config.Wake.Standby = new(false)
	case config.Service() != nil:
		config.Services = slices.Clone(config.Services)
		first := config.Service()
		if len(first.Checks) == 0 && len(checks) > 0 { // the image's check may pass before the port is open
			first.Checks = slices.Concat(checks, []machine.Check{{Type: "tcp"}})
		}
	default:
		service := machine.Service{Protocol: "tcp", Portless: true, Autostop: s.autostop, Checks: checks}
		if port := s.databasePort(declared); port != 0 && len(checks) == 0 && !s.Programs[0].setsCheck {
			service.InternalPort = port
			service.Checks = []machine.Check{{Type: "tcp", Protocol: string(machine.DatabaseAt(port))}}
		}
		config.Services = []machine.Service{service}
		config.Wake.Public = new(false)
	}
}

// databasePort returns the port at which a database's image, run as it is, says when it is ready.
func (s *Service) databasePort(declared imageref.Declared) int {
	own := s.Programs[0].container
	i := slices.IndexFunc(declared.Ports, func(port int) bool { return machine.DatabaseAt(port) != "" })
	if i < 0 || len(own.Exec)+len(own.Entrypoint)+len(own.Cmd) > 0 { // the same image may run a client, or a backup
		return 0
	}
	return declared.Ports[i]
}

// releaseCommand gives x-rouse's release command what the service's own program has, apart from its volume.
func releaseCommand(command machine.Config, service *machine.Config, own machine.ContainerConfig) machine.Config {
	command.Init = machine.Init{Entrypoint: own.Entrypoint, Cmd: command.Init.Cmd, User: own.User, WorkDir: own.WorkDir}
	command.Env = over(own.Env, command.Env)
	command.Files = slices.Concat(own.Files, command.Files)
	command.Binds = slices.DeleteFunc(slices.Clone(own.Binds), func(b machine.Bind) bool { return b.VolumeDir != "" })
	command.Guest = command.Guest.Or(service.Guest)
	command.Stack = service.Stack
	return command
}
