package loadtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/bundle"
	"rouse/internal/model/machine"
)

var placement = Scenario{
	Name: "placement", Summary: "Order many machines at once, and see how fast and how evenly hosts fill", Remote: true,
	Defaults: Options{Machines: 1000, Hosts: 10, Connections: 32}, run: runPlacement,
}

// machinesPerApp is small, so that evenness does not come of spreading one app.
const machinesPerApp = 5

type placer struct {
	*trial
	model *api.RequestConfig
	apps  []string

	counting sync.Mutex // guards the rest, and the report
	perHost  map[string]int
	refused  int
	skipped  int // not sent, since a target was full
}

// runPlacement fills its own hosts to the brim afterwards, and fails if one takes too many.
func runPlacement(ctx context.Context, t *trial) error {
	t.summarize("%d running machines, ordered %d at once", t.Machines, t.Connections)
	capacity := (t.Machines*11/10)/t.Hosts + 1
	p := &placer{trial: t, perHost: map[string]int{}}
	if err := p.prepare(ctx, capacity); err != nil {
		return err
	}
	began := time.Now()
	if err := p.order(ctx, t.Machines, t.report.Series("orders", "an order, until its machine runs")); err != nil {
		return err
	}
	filled := float64(t.Machines - p.refused - p.skipped)
	counts := append(slices.Sorted(maps.Values(p.perHost)), 0)
	t.report.Add("rate", "orders filled", filled/time.Since(began).Seconds(), "/s")
	t.report.Add("refused", "orders refused for want of room", float64(p.refused), report.Count)
	t.report.Add("hosts", "hosts that could take them", float64(len(p.perHost)), report.Count)
	t.report.Add("spread", "from the fewest to the most on those, as a share of the mean", 100*float64((slices.Max(counts)-counts[0])*len(p.perHost))/max(filled, 1), report.Percent)
	if t.remote() {
		t.report.Add("skipped", "orders not sent after a refusal", float64(p.skipped), report.Count)
		return nil
	} else if p.refused > 0 {
		return fmt.Errorf("%d orders were refused while the hosts had room", p.refused)
	}
	return p.overfill(ctx, capacity)
}

func (p *placer) prepare(ctx context.Context, capacity int) (err error) {
	region := "local"
	if p.remote() {
		var first app
		config := p.config()
		config.Services[0].Autostop = machine.AutostopStop // so that its host can stop it for a real app
		first, err = p.deploy(ctx, config)
		region = first.machine.Region
		p.model = &api.RequestConfig{Config: first.machine.Config}
	} else {
		size := []string{"--memory-mb", strconv.Itoa(capacity * machine.Guest{}.Memory()), "--cpus", strconv.Itoa(capacity/16 + 1)}
		p.model, err = p.startIdlers(ctx, func(int) string { return "local" }, size...)
	}
	if err != nil {
		return err
	}
	hosts, err := p.Client.Hosts(ctx)
	for _, h := range hosts {
		if _, able := h.DriverFor(&p.model.Config); able && h.Region == region && h.Status == api.HostOK && !h.Cordoned {
			p.perHost[h.Name] = 0
		}
	}
	for i := 0; i <= p.Machines/machinesPerApp && err == nil; i++ {
		p.apps = append(p.apps, p.newName())
		_, err = p.Client.CreateApp(ctx, p.apps[i])
	}
	return err
}

// startIdlers starts the trial's hosts, and returns the config of a machine that does
// nothing, for an hour at most. Its image is on the first node alone.
func (t *trial) startIdlers(ctx context.Context, region func(i int) string, flags ...string) (*api.RequestConfig, error) {
	t.sayf("starting %d nodes", t.Hosts)
	for i := range t.Hosts {
		if _, err := t.addNode(fmt.Sprint("host-", i), region(i), flags...); err != nil {
			return nil, err
		}
	}
	var packed bytes.Buffer
	empty, err := os.MkdirTemp(t.dir, "app-*")
	if err == nil {
		_, err = bundle.Pack(&packed, empty)
	}
	if err := errors.Join(err, t.start(ctx)); err != nil {
		return nil, err
	}
	image, err := t.Client.Upload(ctx, &packed)
	return &api.RequestConfig{Config: machine.Config{Image: image, Init: machine.Init{Cmd: []string{"sleep", "3600"}}}}, err
}

// order goes through the APIs of all the trial's own nodes.
func (p *placer) order(ctx context.Context, count int, series *report.Series) error {
	p.sayf("ordering %d machines", count)
	return inParallel(ctx, count, p.Connections, func(ctx context.Context, i int) error {
		through := p.Client
		began := time.Now()
		if !p.remote() {
			through = p.cluster.Nodes[i%p.Hosts].Client
		} else if p.skipsOnceFull() {
			return nil
		}
		m, err := through.CreateMachine(ctx, p.apps[rand.IntN(len(p.apps))], api.MachineRequest{Config: p.model})
		p.counting.Lock()
		defer p.counting.Unlock()
		if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == api.CodeNoRoom {
			p.refused++
			return nil
		}
		series.Record(time.Since(began))
		p.perHost[m.Host]++
		return err
	})
}

// skipsOnceFull keeps the test from taking every slot that comes free in somebody's cluster.
func (p *placer) skipsOnceFull() bool {
	p.counting.Lock()
	defer p.counting.Unlock()
	if p.refused > 0 {
		p.skipped++
	}
	return p.refused > 0
}

func (p *placer) overfill(ctx context.Context, capacity int) error {
	room := capacity*p.Hosts - p.Machines
	if err := p.order(ctx, 2*room, &report.Series{}); err != nil {
		return err
	}
	p.report.Add("extra_refused", fmt.Sprintf("refused of %d more, where %d fit", 2*room, room), float64(p.refused), report.Count)
	for _, n := range p.cluster.Nodes {
		metrics, err := n.Client.Metrics(ctx)
		if running := int(metrics[`rouse_host_machines{state="started"}`]); err != nil || running != capacity {
			return errors.Join(err, fmt.Errorf("%s has room for %d machines, and runs %d", n.Name, capacity, running))
		}
	}
	return nil
}
