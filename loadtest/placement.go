package loadtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

// placementScenario measures how fast a cluster places many machines that are ordered at once, and
// how evenly it spreads them. On local nodes it then orders more than fit, and fails unless every
// host ends up exactly full.
var placementScenario = Scenario{
	Name:     "placement",
	Summary:  "Order many machines at once, and see how fast and how evenly hosts fill",
	Defaults: Options{Machines: 1000, Hosts: 10, Connections: 32},
	Remote:   true,
	run:      runPlacement,
}

// machinesPerApp is small, so that an even spread cannot come from the rule that spreads one app's machines.
const machinesPerApp = 5

// placementRun is the state of one run of the scenario.
type placementRun struct {
	*harness.Harness
	// hostCapacity is how many machines each local host has room for.
	hostCapacity int
	// config is that of every machine, and each machine goes to a random one of apps.
	config *api.RequestConfig
	apps   []string

	mu      sync.Mutex // guards the rest, and the series of orders
	perHost map[string]int
	refused int
	skipped int // orders that were not sent, since a remote cluster was full
}

func runPlacement(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d running machines, ordered %d at once", o.Machines, o.Connections)
	p := &placementRun{Harness: h, hostCapacity: (o.Machines*11/10)/o.Hosts + 1, perHost: map[string]int{}}
	if err := p.setUp(ctx, o); err != nil {
		return err
	}
	r := h.Report
	began := time.Now()
	if err := p.order(ctx, o.Machines, r.Series("orders", "an order, until its machine runs")); err != nil {
		return err
	}
	filled := o.Machines - p.refused - p.skipped
	r.Add("rate", "orders filled", float64(filled)/time.Since(began).Seconds(), "/s")
	r.Add("refused", "orders refused for want of room", float64(p.refused), report.Count)
	r.Add("hosts", "hosts that could take them", float64(len(p.perHost)), report.Count)
	r.Add("spread", "from the fewest to the most on those, as a share of the mean", spreadPercent(p.perHost), report.Percent)
	if h.IsRemote() {
		r.Add("skipped", "orders not sent after a refusal", float64(p.skipped), report.Count)
		return nil
	}
	if p.refused > 0 {
		return fmt.Errorf("%d orders were refused while the hosts had room", p.refused)
	}
	return p.overfill(ctx, p.hostCapacity*o.Hosts-o.Machines)
}

// spreadPercent returns the difference between the most and the fewest machines on a host, as a percentage of the mean.
func spreadPercent(perHost map[string]int) float64 {
	total := 0
	for _, count := range perHost {
		total += count
	}
	if total == 0 {
		return 0
	}
	counts := slices.Collect(maps.Values(perHost))
	return 100 * float64((slices.Max(counts)-slices.Min(counts))*len(counts)) / float64(total)
}

// setUp chooses the machines' config, finds the hosts that can take them, and creates their apps.
func (p *placementRun) setUp(ctx context.Context, o Options) (err error) {
	region := "local"
	if p.IsRemote() {
		region, err = p.deployFirstMachine(ctx)
	} else {
		err = p.startSmallHosts(ctx, o.Hosts, region)
	}
	if err != nil {
		return err
	}
	hosts, err := p.Client.Hosts(ctx)
	if err != nil {
		return err
	}
	for _, host := range hosts {
		_, hasDriver := host.DriverFor(&p.config.Config)
		if hasDriver && host.Region == region && host.Status == api.HostOK && !host.Cordoned {
			p.perHost[host.Name] = 0
		}
	}
	for range o.Machines/machinesPerApp + 1 {
		name := p.NewAppName()
		if _, err := p.Client.CreateApp(ctx, name); err != nil {
			return err
		}
		p.apps = append(p.apps, name)
	}
	return nil
}

// deployFirstMachine deploys the example app to a remote cluster, and takes that machine's config and region for the rest.
func (p *placementRun) deployFirstMachine(ctx context.Context) (region string, err error) {
	config := p.AppConfig()
	config.Services[0].Autostop = machine.AutostopStop // so that a host can stop the machine to make room for a real app
	app, err := p.Deploy(ctx, config)
	p.config = &api.RequestConfig{Config: app.Machine.Config}
	return app.Machine.Region, err
}

func (p *placementRun) startSmallHosts(ctx context.Context, count int, region string) (err error) {
	memoryMB := strconv.Itoa(p.hostCapacity * machine.Guest{}.Memory())
	cpus := strconv.Itoa(p.hostCapacity/16 + 1)
	err = startHosts(ctx, p.Harness, count, func(int) string { return region }, "--memory-mb", memoryMB, "--cpus", cpus)
	if err != nil {
		return err
	}
	p.config, err = uploadIdleProgram(ctx, p.Harness)
	return err
}

// order creates count machines, and records how long each took. Local nodes take turns to get the orders.
func (p *placementRun) order(ctx context.Context, count int, series *report.Series) error {
	p.Progressf("ordering %d machines", count)
	return harness.InParallel(ctx, count, p.Connections, func(ctx context.Context, i int) error {
		through := p.Client
		began := time.Now()
		if !p.IsRemote() {
			through = p.Cluster.Nodes[i%len(p.Cluster.Nodes)].Client
		} else if p.skipIfFull() {
			return nil
		}
		m, err := through.CreateMachine(ctx, p.apps[rand.IntN(len(p.apps))], api.MachineRequest{Config: p.config})
		p.mu.Lock()
		defer p.mu.Unlock()
		if apiErr, ok := errors.AsType[*api.Error](err); ok && apiErr.Code == api.CodeNoRoom {
			p.refused++
			return nil
		}
		series.Record(time.Since(began))
		p.perHost[m.Host]++
		return err
	})
}

// skipIfFull ends the orders at the first refusal, so that the test does not take all room that
// comes free in the user's cluster.
func (p *placementRun) skipIfFull() (skipped bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refused == 0 {
		return false
	}
	p.skipped++
	return true
}

// overfill orders twice as many machines as the hosts still have room for.
func (p *placementRun) overfill(ctx context.Context, room int) error {
	if err := p.order(ctx, 2*room, &report.Series{}); err != nil {
		return err
	}
	p.Report.Add("extra_refused", fmt.Sprintf("refused of %d more, where %d fit", 2*room, room), float64(p.refused), report.Count)
	for _, n := range p.Cluster.Nodes {
		metrics, err := n.Client.Metrics(ctx)
		running := int(metrics[`rouse_host_machines{state="started"}`])
		if err != nil || running != p.hostCapacity {
			return errors.Join(err, fmt.Errorf("%s has room for %d machines, and runs %d", n.Name, p.hostCapacity, running))
		}
	}
	return nil
}
