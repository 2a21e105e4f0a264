package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"rouse/internal/api"
	"rouse/internal/localnode"
	"rouse/internal/machine"
)

// machinesPerApp is small, so that evenness does not come of spreading one app.
const machinesPerApp = 5

type placementReport struct {
	Scenario string  `json:"scenario"`
	Machines int     `json:"machines"`
	AtOnce   int     `json:"orders_at_once"`
	PerHost  []int   `json:"per_host"`
	Spread   float64 `json:"spread_percent"`
	Rate     float64 `json:"per_second"`
	// Then twice as many are ordered as still fit.
	Capacity int   `json:"capacity_per_host"`
	Filled   int   `json:"extra_filled"`
	Refused  int   `json:"extra_refused"`
	AtLast   []int `json:"per_host_at_last"`
}

// Placement orders running machines from equal hosts through all their APIs at
// once, and then more than they have room for. It fails if a host takes too many.
func Placement(ctx context.Context, opts Options) (Report, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	report := &placementReport{Scenario: "placement", Machines: opts.Rounds, AtOnce: opts.Connections}
	report.Capacity = (opts.Rounds*11/10)/opts.Nodes + 1
	return report, withCluster(ctx, false, func(c *localnode.Cluster) (err error) {
		memory := strconv.Itoa(report.Capacity * machine.Guest{}.Memory())
		for i := 0; i < opts.Nodes && err == nil; i++ {
			_, err = c.Add(fmt.Sprint("host-", i), "local", "--memory-mb", memory, "--cpus", strconv.Itoa(report.Capacity/16+1))
		}
		return err
	}, func(c *localnode.Cluster) (err error) {
		p := &placer{cluster: c, opts: opts}
		if err := p.prepare(ctx); err != nil {
			return err
		}
		if err := report.spread(ctx, p); err != nil {
			return err
		}
		return report.overfill(ctx, p)
	})
}

func (r *placementReport) spread(ctx context.Context, p *placer) error {
	began := time.Now()
	refused, err := p.order(ctx, r.Machines)
	if err == nil && refused > 0 {
		err = fmt.Errorf("%d orders were refused while the hosts had room", refused)
	}
	if err != nil {
		return err
	}
	r.Rate = float64(r.Machines) / time.Since(began).Seconds()
	if r.PerHost, err = p.count(ctx); err == nil {
		r.Spread = 100 * float64(slices.Max(r.PerHost)-slices.Min(r.PerHost)) * float64(len(r.PerHost)) / float64(r.Machines)
	}
	return err
}

func (r *placementReport) overfill(ctx context.Context, p *placer) (err error) {
	room := r.Capacity*len(r.PerHost) - r.Machines
	if r.Refused, err = p.order(ctx, 2*room); err != nil {
		return err
	}
	r.Filled = 2*room - r.Refused
	if r.AtLast, err = p.count(ctx); err == nil && (slices.Max(r.AtLast) > r.Capacity || r.Filled != room) {
		err = fmt.Errorf("hosts with room for %d each run %v, after %d orders were filled where %d fit", r.Capacity, r.AtLast, r.Filled, room)
	}
	return err
}

type placer struct {
	cluster *localnode.Cluster
	opts    Options
	config  *api.RequestConfig
	apps    []string
}

func (p *placer) prepare(ctx context.Context) (err error) {
	p.config, err = sleeper(ctx, p.cluster)
	for i := 0; i <= p.opts.Rounds/machinesPerApp && err == nil; i++ {
		p.apps = append(p.apps, fmt.Sprint(appName, "-", i))
		_, err = p.cluster.Nodes[0].Client.CreateApp(ctx, p.apps[i])
	}
	return err
}

func (p *placer) order(ctx context.Context, count int) (refused int, err error) {
	fmt.Fprintf(p.opts.Progress, "ordering %d machines\n", count)
	var refusals atomic.Int64
	orders, ctx := errgroup.WithContext(ctx)
	orders.SetLimit(p.opts.Connections)
	for i := range count {
		orders.Go(func() error {
			_, err := p.cluster.Nodes[i%p.opts.Nodes].Client.CreateMachine(ctx, p.apps[rand.IntN(len(p.apps))], api.MachineRequest{Config: p.config})
			if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == api.CodeNoRoom {
				refusals.Add(1)
				return nil
			}
			return err
		})
	}
	err = orders.Wait()
	return int(refusals.Load()), err
}

// count has each host say how many machines it runs, and sorts the answers.
func (p *placer) count(ctx context.Context) ([]int, error) {
	counts := map[string]int{}
	for _, n := range p.cluster.Nodes {
		metrics, err := n.Client.Metrics(ctx)
		if err != nil {
			return nil, err
		}
		counts[n.Name] = int(metrics[`rouse_host_machines{state="started"}`])
	}
	return slices.Sorted(maps.Values(counts)), nil
}

func (r *placementReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "placement: %d running machines on %d equal hosts, %d orders at once, %.0f a second\n\n", r.Machines, len(r.PerHost), r.AtOnce, r.Rate)
	fmt.Fprintf(w, "Machines per host: %v. The most and the fewest differ by %.1f%% of the mean.\n", r.PerHost, r.Spread)
	fmt.Fprintf(w, "Of %d more orders, %d were filled and %d refused. Each host has room for %d, and runs: %v\n",
		r.Filled+r.Refused, r.Filled, r.Refused, r.Capacity, r.AtLast)
}
