package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

const (
	maxWorkers   = 8
	maxEmptyApps = 20
	// changeTimeout bounds the wait for the answer to a change.
	changeTimeout = 5 * time.Second
	// emptyAppInfix is in the name of each app that is made without machines.
	emptyAppInfix = "-empty-"
)

func isEmptyApp(name string) bool { return strings.Contains(name, emptyAppInfix) }

// changeGenerator makes random changes through random nodes, and keeps the history of those
// that were acknowledged. A change with no clear answer may yet happen at any time, so the
// generator leaves its app or machine alone for the rest of the round.
type changeGenerator struct {
	harness *harness.Harness
	nodes   []*node
	apps    []harness.App
	history history

	// serial numbers the empty apps, and the versions of apps and workers.
	serial atomic.Int64
	// These count changes for the report.
	acknowledged, unclear, deploys atomic.Int64
}

func newChangeGenerator(ctx context.Context, h *harness.Harness, nodes []*node, apps []harness.App) (*changeGenerator, error) {
	g := &changeGenerator{harness: h, nodes: nodes, apps: apps, history: history{
		emptyApps: map[string]bool{},
		deployed:  map[string]int{},
		workers:   map[string]*worker{},
		workerApp: h.NewAppName(),
	}}
	for _, app := range apps {
		g.history.deployed[app.Name] = 0
	}
	_, err := h.Client.CreateApp(ctx, g.history.workerApp)
	return g, err
}

// changeKind is repeated by a goroutine of its own, with a pause after each change has ended.
type changeKind struct {
	pause  time.Duration
	change func(context.Context, *rand.Rand)
}

func (g *changeGenerator) kinds() []changeKind {
	return []changeKind{
		{100 * time.Millisecond, g.createOrDeleteApp},
		{50 * time.Millisecond, g.createOrChangeWorker},
		{time.Second, g.redeploy},
	}
}

// outcome is what the answer to a change says about it.
type outcome int

const (
	acknowledged outcome = iota
	// rejected means that the change has not happened, and will not.
	rejected
	// unclear means that the change may have happened, or may yet.
	unclear
)

func outcomeOf(err error) outcome {
	if err == nil {
		return acknowledged
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return rejected
	}
	apiErr, answered := errors.AsType[*api.Error](err)
	if !answered {
		return unclear
	}
	refusedWithReason := apiErr.HTTPStatus == http.StatusServiceUnavailable && apiErr.Code != ""
	if refusedWithReason || apiErr.HTTPStatus == http.StatusNotFound || apiErr.Code == api.CodeNoRoom {
		return rejected
	}
	return unclear
}

// send makes a change through a random node.
func (g *changeGenerator) send(ctx context.Context, random *rand.Rand, change func(context.Context, *client.Client) error) outcome {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	through := g.nodes[random.IntN(len(g.nodes))]
	result := outcomeOf(change(ctx, through.api))
	switch result {
	case acknowledged:
		g.acknowledged.Add(1)
	case unclear:
		g.unclear.Add(1)
	case rejected:
	}
	return result
}

// pickKey returns a random key among those whose values are eligible, and how many of those there are.
func pickKey[V any](random *rand.Rand, from map[string]V, eligible func(V) bool) (key string, count int) {
	keys := slices.Sorted(maps.Keys(from))
	keys = slices.DeleteFunc(keys, func(key string) bool { return !eligible(from[key]) })
	if len(keys) == 0 {
		return "", 0
	}
	return keys[random.IntN(len(keys))], len(keys)
}

// createOrDeleteApp is the likelier to delete, the more empty apps there are.
func (g *changeGenerator) createOrDeleteApp(ctx context.Context, random *rand.Rand) {
	name, count := pickKey(random, g.history.emptyApps, func(exists bool) bool { return exists })
	create := count <= random.IntN(maxEmptyApps)
	if create {
		name = fmt.Sprint(g.harness.AppPrefix, emptyAppInfix, g.serial.Add(1))
	}
	result := g.send(ctx, random, func(ctx context.Context, c *client.Client) error {
		if !create {
			return c.DeleteApp(ctx, name)
		}
		_, err := c.CreateApp(ctx, name)
		return err
	})
	switch result {
	case acknowledged:
		g.history.emptyApps[name] = create
	case unclear:
		delete(g.history.emptyApps, name)
	case rejected:
	}
}

// createOrChangeWorker is the likelier to create, the fewer workers there are.
func (g *changeGenerator) createOrChangeWorker(ctx context.Context, random *rand.Rand) {
	id, count := pickKey(random, g.history.workers, func(w *worker) bool { return !w.inDoubt && w.state != machine.Destroyed })
	if count <= random.IntN(maxWorkers) {
		g.createWorker(ctx, random)
	} else {
		g.changeWorker(ctx, random, id)
	}
}

func (g *changeGenerator) nextVersion() int { return int(g.serial.Add(1)) }

func (g *changeGenerator) workerConfig(version int) *api.RequestConfig {
	return &api.RequestConfig{Config: machine.Config{
		Image:   g.harness.Image,
		Init:    machine.Init{Cmd: []string{"sleep", "86400"}},
		Env:     map[string]string{harness.VersionVariable: strconv.Itoa(version)},
		Restart: machine.Restart{Policy: machine.RestartAlways},
	}}
}

func (g *changeGenerator) createWorker(ctx context.Context, random *rand.Rand) {
	version := g.nextVersion()
	var created api.Machine
	result := g.send(ctx, random, func(ctx context.Context, c *client.Client) (err error) {
		created, err = c.CreateMachine(ctx, g.history.workerApp, api.MachineRequest{Config: g.workerConfig(version)})
		return err
	})
	if result == acknowledged {
		g.history.workers[created.ID] = &worker{state: machine.Started, version: version}
	}
}

// changeWorker destroys, updates, stops or starts a worker.
func (g *changeGenerator) changeWorker(ctx context.Context, random *rand.Rand, id string) {
	app := g.history.workerApp
	w := g.history.workers[id]
	next := *w
	choice := random.IntN(7)
	result := g.send(ctx, random, func(ctx context.Context, c *client.Client) error {
		switch choice {
		case 0:
			next.state = machine.Destroyed
			return c.DestroyMachine(ctx, app, id, true)
		case 1, 2:
			next.state = machine.Stopped
			next.version = g.nextVersion()
			_, err := c.UpdateMachine(ctx, app, id, api.MachineRequest{Config: g.workerConfig(next.version), SkipLaunch: true})
			return err
		case 3:
			next.state = machine.Stopped
			return c.Act(ctx, app, id, client.Stop)
		}
		next.state = machine.Started
		return c.Act(ctx, app, id, client.Start)
	})
	switch result {
	case acknowledged:
		*w = next
	case unclear:
		w.inDoubt = true
		w.maybeDestroyed = next.state == machine.Destroyed
	case rejected:
	}
}

// redeploy always goes through the same node. If both sides of a partition deployed, both versions would stay.
func (g *changeGenerator) redeploy(ctx context.Context, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, 6*changeTimeout)
	defer cancel()
	app := g.apps[random.IntN(len(g.apps))]
	version := g.nextVersion()
	if err := g.harness.Redeploy(ctx, app, version); err == nil {
		g.history.deployed[app.Name] = version
		g.deploys.Add(1)
	}
}

// resolveDoubts lets the next round begin from a known state. It destroys every worker, and the
// empty apps whose last change had no clear answer.
func (g *changeGenerator) resolveDoubts(ctx context.Context) error {
	c := g.harness.Client
	h := &g.history
	workers, err := c.Machines(ctx, h.workerApp)
	errs := []error{err}
	clear(h.workers)
	for _, m := range workers {
		h.workers[m.ID] = &worker{state: machine.Destroyed}
		errs = append(errs, c.DestroyMachine(ctx, h.workerApp, m.ID, true))
	}
	apps, err := c.Apps(ctx)
	errs = append(errs, err)
	for _, app := range apps {
		if _, known := h.emptyApps[app.Name]; !known && isEmptyApp(app.Name) {
			h.emptyApps[app.Name] = false
			errs = append(errs, c.DeleteApp(ctx, app.Name))
		}
	}
	return errors.Join(errs...)
}

func (g *changeGenerator) addFigures(r *report.Report) {
	r.Add("deploys", "deploys that succeeded", float64(g.deploys.Load()), report.Count)
	r.Add("acknowledged", "other changes that were acknowledged", float64(g.acknowledged.Load()), report.Count)
	r.Add("unclear", "changes with no clear answer", float64(g.unclear.Load()), report.Count)
}
