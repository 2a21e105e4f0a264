package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	"rouse/internal/lab/example"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

// app is the example app, with its first machine.
type app struct {
	loadgen.App
	machine api.Machine
}

// config is that of an app that never sleeps by itself, and has no standby.
func (t *trial) config() machine.Config {
	config := machine.Config{
		Image: t.image, Init: machine.Init{Cmd: t.command}, Env: map[string]string{}, Metadata: map[string]string{machine.MetadataProcessGroup: "app"},
		Wake: machine.Wake{Standby: new(false), MaxHeld: max(t.Connections, t.Requests)},
		Services: []machine.Service{{Ports: []machine.Port{
			{Port: machine.PortHTTP, Handlers: []string{"http"}}, {Port: machine.PortHTTPS, Handlers: []string{"tls", "http"}},
		}}},
	}
	if driver := machine.Driver(t.Driver); driver.IsVM() {
		config.Wake.Isolation = machine.IsolateVM
	} else if driver == machine.Container {
		config.Wake.Isolation = machine.IsolateContainer
	}
	if t.sharesFiles() {
		config.Env[example.RecordFile] = t.recordPath()
	}
	return config
}

// sharesFiles reports whether apps are plain processes on this server.
func (t *trial) sharesFiles() bool {
	return !t.remote() && (t.Driver == "" || t.Driver == string(machine.Process))
}

func (t *trial) recordPath() string { return filepath.Join(t.dir, "posts") }

// newName returns an app's name, and has that app destroyed in the end.
func (t *trial) newName() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.made = append(t.made, fmt.Sprint(t.prefix, "-", len(t.made)))
	return t.made[len(t.made)-1]
}

// deploy deploys a new app, and returns once every edge has served it.
func (t *trial) deploy(ctx context.Context, config machine.Config) (app, error) {
	a, err := t.release(ctx, t.newName(), config, "")
	for _, edge := range t.edges {
		if err == nil {
			if err = await(ctx, func() error { return loadgen.Once(ctx, edge, a.App).Err() }); err != nil {
				err = fmt.Errorf("%s does not serve %s: %w", edge.Addr, a.Host, err)
			}
		}
	}
	return a, err
}

// release does what `rouse deploy` does.
func (t *trial) release(ctx context.Context, name string, config machine.Config, strategy cluster.Strategy) (a app, err error) {
	d := deploy.Deploy{Options: deploy.Options{Client: t.Client, Progress: io.Discard}, Dir: filepath.Join(t.dir, "rootfs"), Image: t.image}
	if t.image == "" {
		if d.Image, t.command, err = t.pack(ctx, d.Dir); err != nil {
			return a, err
		}
	}
	config.Init.Cmd = t.command
	d.App = &appconfig.App{Name: name, Rollout: cluster.Rollout{Strategy: strategy}, Groups: []cluster.Group{{Name: "app", Config: config}}}
	deployed, err := d.Run(ctx)
	if err != nil {
		return a, fmt.Errorf("deploy %s: %w", name, err)
	}
	machines, err := t.Client.Machines(ctx, name)
	if err != nil || len(machines) == 0 {
		return a, errors.Join(err, fmt.Errorf("%s has no machine", name))
	}
	if t.image == "" {
		t.image = machines[0].Config.Image
	}
	return appOf(deployed, machines[0]), nil
}

func appOf(made api.App, first api.Machine) app {
	a := app{loadgen.App{Name: made.Name}, first}
	if u, err := url.Parse(made.URL); err == nil {
		a.Host = u.Hostname()
	}
	return a
}

// pack puts this program into dir, and returns the image that it made of that, if any.
func (t *trial) pack(ctx context.Context, dir string) (image string, command []string, err error) {
	plain := []string{"./rouse", example.Command}
	if t.sharesFiles() {
		return "", plain, errors.Join(os.Mkdir(dir, 0o700), os.Symlink(t.self, filepath.Join(dir, "rouse")))
	}
	layout := filepath.Join(t.dir, "image")
	hosts, err := t.Client.Hosts(ctx)
	if err == nil {
		err = example.WriteImage(dir, layout)
	}
	if t.Driver == string(machine.Process) || !slices.ContainsFunc(hosts, func(h api.Host) bool { _, able := h.DriverFor(&machine.Config{}); return able }) {
		return "", plain, err
	}
	return "oci:" + layout, example.ImageCommand, err
}

// createApps deploys one app, and makes the rest from its image without booting them.
func (t *trial) createApps(ctx context.Context, count int, tune func(i int, config *machine.Config)) (apps []app, err error) {
	t.sayf("creating %d apps", count)
	configOf := func(i int) machine.Config {
		config := t.config()
		tune(i, &config)
		return config
	}
	apps = make([]app, count)
	if apps[0], err = t.deploy(ctx, configOf(0)); err != nil {
		return nil, err
	}
	err = inParallel(ctx, count-1, 32, func(ctx context.Context, i int) error {
		config := configOf(i + 1)
		config.Wake.Isolation = apps[0].machine.Config.Wake.Isolation
		made, err := t.Client.CreateApp(ctx, t.newName())
		if err != nil {
			return err
		}
		m, err := t.Client.CreateMachine(ctx, made.Name, api.MachineRequest{Config: &api.RequestConfig{Config: config}, SkipLaunch: true})
		apps[i+1] = appOf(made, m)
		return err
	})
	if t.remote() || len(t.cluster.Nodes) > 1 {
		tasks.Pause(ctx, time.Second) // for every edge to hear of the last
	}
	return apps, err
}

// inParallel calls act for 0 to count-1, until one fails.
func inParallel(ctx context.Context, count, atOnce int, act func(ctx context.Context, i int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := 0; i < count && inner.Err() == nil; i++ {
		group.Go(func() error { return act(inner, i) })
	}
	return errors.Join(group.Wait(), ctx.Err())
}

func (t *trial) act(ctx context.Context, a app, action client.Action) error {
	return t.Client.Act(ctx, a.Name, a.machine.ID, action)
}

// stopWithSlowBoot leaves an app stopped, with a version that takes a while to listen.
func (t *trial) stopWithSlowBoot(ctx context.Context, a app, boot time.Duration) error {
	config := a.machine.Config
	config.Env = map[string]string{example.BootDelay: boot.String()}
	maps.Copy(config.Env, a.machine.Config.Env)
	_, err := t.Client.UpdateMachine(ctx, a.Name, a.machine.ID, api.MachineRequest{Config: &api.RequestConfig{Config: config}, SkipLaunch: true})
	return err
}

// starts counts a machine's starts among its latest events.
func (t *trial) starts(ctx context.Context, name, id string) (int, error) {
	events, err := t.Client.Events(ctx, name, id)
	return len(slices.DeleteFunc(events, func(e machine.Event) bool { return e.Type != "start" })), err
}
