package appconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"rouse/internal/machine"
)

func (f *file) toApp(overrides Overrides) (*App, error) {
	app := &App{Name: cmp.Or(overrides.Name, f.App), Region: cmp.Or(overrides.Region, f.PrimaryRegion)}
	if app.Name == "" {
		return nil, errors.New(`the app has no name: add app = "NAME" at the top, or pass --app`)
	}
	if err := cmp.Or(machine.CheckName("app name", app.Name), f.check()); err != nil {
		return nil, err
	}
	app.Build = Build{Image: f.Build.Image, Dockerfile: f.Build.Dockerfile, Target: cmp.Or(f.Build.Target, f.Build.TargetAlias), Args: map[string]string{}}
	for name, value := range f.Build.Args {
		app.Build.Args[name] = value.text
	}
	for _, name := range f.groups() {
		config, err := f.machineConfig(name, app.Region)
		if err == nil {
			err = config.Validate()
		}
		if err != nil {
			return nil, err
		}
		app.Groups = append(app.Groups, Group{name, config})
	}
	return app, checkSamePorts(app.Groups)
}

// groups is "app" alone for a file without [processes], which runs its image's command.
func (f *file) groups() []string {
	if len(f.Processes) == 0 {
		return []string{"app"}
	}
	return slices.Sorted(maps.Keys(f.Processes))
}

// check finds what is wrong with the file as a whole.
func (f *file) check() error {
	if f.Wake.MaxHeld != nil && *f.Wake.MaxHeld < 1 {
		return errors.New("max_held must be 1 or more, since a wake holds a request")
	}
	if f.Wake.MaxMachines != nil && *f.Wake.MaxMachines < 1 {
		return errors.New("max_machines must be 1 or more: to keep requests from placing machines, leave it and regions out")
	}
	if f.Wake.Regions != nil && len(f.Wake.Regions) == 0 {
		return errors.New("regions is empty: name a region, or leave it out for the primary region alone")
	}
	var named []string
	if f.HTTPService != nil {
		named = slices.Clone(f.HTTPService.Processes)
	}
	for _, r := range f.Restart {
		if r.Retries != nil && *r.Retries < 1 {
			return errors.New(`retries must be 1 or more: for no restarts, set policy = "never"`)
		}
		named = append(named, r.Processes...)
	}
	for _, s := range f.Services {
		named = append(named, s.Processes...)
	}
	for _, v := range f.VM {
		named = append(named, v.Processes...)
	}
	for _, m := range f.mounts {
		named = append(named, m.Processes...)
	}
	for _, name := range named {
		if !slices.Contains(f.groups(), name) {
			return fmt.Errorf("process group %q is not in [processes], which has %s", name, strings.Join(f.groups(), ", "))
		}
	}
	return nil
}

// covers reports whether a section's list of processes includes a group. An
// empty list means the default group: "app", or else the first by name.
func (f *file) covers(processes []string, group string) bool {
	if len(processes) > 0 {
		return slices.Contains(processes, group)
	}
	if _, ok := f.Processes["app"]; ok {
		return group == "app"
	}
	return group == f.groups()[0]
}

func (f *file) machineConfig(group, region string) (machine.Config, error) {
	command, err := splitCommand(f.Processes[group])
	if err != nil {
		return machine.Config{}, fmt.Errorf("the command of process group %q %w", group, err)
	}
	config := machine.Config{
		Init:     machine.Init{Cmd: command},
		Env:      map[string]string{},
		Metadata: map[string]string{machine.MetadataProcessGroup: group},
		Stop:     machine.Stop{Signal: f.KillSignal.Signal, Timeout: f.KillTimeout.value},
		Wake: machine.Wake{
			Idle: f.Wake.Idle.value, StopAfter: f.Wake.StopAfter.value, Budget: f.Wake.Budget.value, MaxHeld: orZero(f.Wake.MaxHeld),
			Patience: f.Wake.Patience.value, Regions: f.Wake.Regions, MaxMachines: orZero(f.Wake.MaxMachines),
			DestroyAfter: f.Wake.DestroyAfter.value, HostLabels: f.Wake.HostLabels, Standby: f.Wake.Standby,
			Isolation: machine.Isolation(f.Wake.Isolation), Public: f.Wake.Public, AllowFrom: f.Wake.AllowFrom,
		},
	}
	if config.Guest, err = f.guestFor(group); err != nil {
		return config, err
	}
	if config.Mounts, err = f.mountsFor(group); err != nil {
		return config, err
	}
	for name, value := range f.Env {
		if !value.set {
			return config, fmt.Errorf("env.%s is a table: a variable's value is text, and a name with dots needs quotes", name)
		}
		config.Env[name] = value.text
	}
	config.Env[machine.EnvProcessGroup] = group
	if region != "" {
		config.Env[machine.EnvPrimaryRegion] = region
	}
	if config.Services, err = f.servicesFor(group); err != nil {
		return config, err
	}
	for _, r := range f.Restart {
		if f.covers(r.Processes, group) {
			config.Restart = machine.Restart{Policy: machine.RestartPolicy(r.Policy), MaxRetries: orZero(r.Retries)}
			if r.Policy == "never" { // the file's word for the API's "no"
				config.Restart.Policy = machine.RestartNo
			}
		}
	}
	return config, nil
}

func splitCommand(line string) ([]string, error) {
	words, err := shellquote.Split(line)
	if err != nil {
		return nil, errors.New("has a quote that is not closed, or ends in a backslash")
	}
	if len(words) == 0 {
		return nil, nil // the image's own
	}
	if strings.ContainsRune(words[0], '\u00a0') { // as text copied from a web page has
		return nil, errors.New("has a no-break space where a plain one belongs")
	}
	return words, nil
}

func orZero(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}
