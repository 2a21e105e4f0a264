package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/example"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// slowScenario puts an app that is slow to boot through each event that could make a visitor wait
// for a boot, and reports the longest wait in each. Under a VM driver it also measures templates.
var slowScenario = Scenario{
	Name:      "slow",
	Summary:   "Find the longest wait for an app that is slow to boot, in a new region, deploys, a reboot and a failover",
	Defaults:  Options{Boot: 5 * time.Second, RoundTrip: 80 * time.Millisecond, Rounds: 3, Rate: 20, Connections: 1000, Timeout: time.Minute},
	AnyDriver: true,
	run:       runSlow,
}

const (
	nearRegion = "near"
	farRegion  = "far"
	// slowIdle is short, since several events begin with every machine asleep.
	slowIdle = 2 * time.Second
)

// slowRound is one app's way through all the events.
type slowRound struct {
	*harness.Harness
	traffic *harness.Traffic
	// near is an edge with two hosts beside it, and far a node of both roles in the other region.
	near, far loadgen.Edge
	app       harness.App
}

// slowEvent returns once its event is over, and records each request's time in waits.
type slowEvent struct {
	key, label string
	run        func(r *slowRound, ctx context.Context, waits *report.Series) error
}

var slowEvents = []slowEvent{
	{"new_region", "in a new region", (*slowRound).visitNewRegion},
	{"after_deploy", "after a deploy", (*slowRound).visitAfterDeploy},
	{"rolling", "during a rolling deploy", (*slowRound).visitDuringDeploy},
	{"reboot", "after a host's reboot", (*slowRound).visitAfterReboot},
	{"silent", "from a silent host to the warm standby's first answer", (*slowRound).loseHost},
}

func runSlow(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d rounds of an app that boots in %s, in two regions %s apart", o.Rounds, o.Boot, o.RoundTrip)
	near, far, err := startTwoRegions(ctx, h, o.RoundTrip)
	if err != nil {
		return err
	}
	var series []*report.Series
	for _, event := range slowEvents {
		series = append(series, h.Report.Series(event.key, event.label))
	}
	err = h.WithTraffic(ctx, func(traffic *harness.Traffic) (err error) {
		for round := 0; round < o.Rounds && err == nil; round++ {
			err = (&slowRound{Harness: h, traffic: traffic, near: near, far: far}).run(ctx, o.Boot, series)
		}
		return err
	})
	allowed := machine.Wake{}.WithDefaults().Patience.Std() + o.RoundTrip
	h.Report.Add("allowed", "patience and the round trip", allowed.Seconds()*1000, report.Millis)
	if err != nil || !machine.Driver(o.Driver).IsVM() {
		return err
	}
	return measureTemplates(ctx, h, o)
}

func startTwoRegions(ctx context.Context, h *harness.Harness, roundTrip time.Duration) (near, far loadgen.Edge, err error) {
	h.SimulateNetwork()
	_, edgeErr := h.AddNode("edge", nearRegion, "--roles", "edge")
	_, firstErr := h.AddNode("host-1", nearRegion, "--roles", "host")
	_, secondErr := h.AddNode("host-2", nearRegion, "--roles", "host")
	distant, farErr := h.AddNode("far", farRegion)
	if err := errors.Join(edgeErr, firstErr, secondErr, farErr); err != nil {
		return near, far, err
	}
	for _, n := range h.Cluster.Nodes[:3] {
		h.Cluster.Network.SetRoundTrip(n.Site, distant.Site, roundTrip)
	}
	err = h.StartNodes(ctx)
	return loadgen.Edge{Addr: h.FirstNode().HTTP}, loadgen.Edge{Addr: distant.HTTP}, err
}

func (r *slowRound) run(ctx context.Context, boot time.Duration, series []*report.Series) (err error) {
	config := r.AppConfig()
	config.Env[example.BootDelay] = boot.String()
	config.Env[machine.EnvPrimaryRegion] = nearRegion
	config.Services[0].Autostop = machine.AutostopSuspend
	config.Wake.Idle = machine.Duration(slowIdle)
	config.Wake.Regions = []string{nearRegion, farRegion}
	config.Wake.Standby = nil
	config.Wake.WarmStandby = true
	if r.app, err = r.Deploy(ctx, config); err != nil {
		return err
	}
	for i, event := range slowEvents {
		if err := r.awaitAllSuspended(ctx); err != nil {
			return fmt.Errorf("before the wait %s: %w", event.label, err)
		}
		r.traffic.Markf("%s", event.label)
		if err := event.run(r, ctx, series[i]); err != nil {
			return fmt.Errorf("%s: %w", event.label, err)
		}
	}
	return r.Client.DeleteApp(ctx, r.app.Name)
}

func (r *slowRound) awaitAllSuspended(ctx context.Context) error {
	err := harness.Retry(ctx, func() error {
		machines, err := r.Client.Machines(ctx, r.app.Name)
		if i := slices.IndexFunc(machines, func(m api.Machine) bool { return m.State != machine.Suspended }); i >= 0 {
			return fmt.Errorf("machine %s is %s, and not suspended", machines[i].Name, machines[i].State)
		}
		return err
	})
	tasks.Pause(ctx, time.Second) // for gossip to bring that to the edges
	return err
}

// visit sends requests to the edges for as long as act takes. waits, if set, gets the time of each.
// act may ask whether a machine has answered.
func (r *slowRound) visit(ctx context.Context, waits *report.Series, edges []loadgen.Edge, act func(answered func(string) bool) error) error {
	var mu sync.Mutex
	machines := map[string]bool{}
	load := r.traffic.Load(r.app)
	load.Edges = edges
	load.OnResult = func(_ time.Time, result loadgen.Result) {
		mu.Lock()
		defer mu.Unlock()
		machines[result.Machine] = true
		if waits != nil {
			waits.Record(result.Took)
		}
	}
	return r.traffic.During(ctx, load, func() error {
		return act(func(id string) bool {
			mu.Lock()
			defer mu.Unlock()
			return machines[id]
		})
	})
}

// awaitAnswer returns once a machine for which wanted is true has answered.
func (r *slowRound) awaitAnswer(ctx context.Context, answered func(string) bool, wanted func(api.Machine) bool) error {
	return harness.Retry(ctx, func() error {
		tasks.Pause(ctx, 200*time.Millisecond)
		machines, err := r.Client.Machines(ctx, r.app.Name)
		if err == nil && !slices.ContainsFunc(machines, func(m api.Machine) bool { return wanted(m) && answered(m.ID) }) {
			err = errors.New("the machine that should have taken over has not answered")
		}
		return err
	})
}

func (r *slowRound) isPrimary(m api.Machine) bool { return m.ID == r.app.Machine.ID }

func (r *slowRound) primaryHost() *localnode.Node {
	nodes := r.Cluster.Nodes
	return nodes[slices.IndexFunc(nodes, func(n *localnode.Node) bool { return n.Name == r.app.Machine.Host })]
}

func (r *slowRound) visitNewRegion(ctx context.Context, waits *report.Series) error {
	return r.visit(ctx, waits, []loadgen.Edge{r.far}, func(answered func(string) bool) error {
		return r.awaitAnswer(ctx, answered, func(m api.Machine) bool { return m.Region == farRegion })
	})
}

func (r *slowRound) visitAfterDeploy(ctx context.Context, waits *report.Series) error {
	if err := errors.Join(r.Redeploy(ctx, r.app, 1), r.awaitAllSuspended(ctx)); err != nil {
		return err
	}
	return r.visit(ctx, waits, []loadgen.Edge{r.near, r.far}, func(answered func(string) bool) error {
		return r.awaitAnswer(ctx, answered, func(m api.Machine) bool { return m.Region == farRegion })
	})
}

func (r *slowRound) visitDuringDeploy(ctx context.Context, waits *report.Series) error {
	return r.visit(ctx, waits, []loadgen.Edge{r.near, r.far}, func(func(string) bool) error {
		tasks.Pause(ctx, time.Second)
		return r.Redeploy(ctx, r.app, 2)
	})
}

func (r *slowRound) visitAfterReboot(ctx context.Context, waits *report.Series) error {
	host := r.primaryHost()
	if err := errors.Join(host.Stop(), host.EndBoot(), host.Start()); err != nil {
		return err
	}
	err := r.visit(ctx, waits, []loadgen.Edge{r.near}, func(answered func(string) bool) error {
		return r.awaitAnswer(ctx, answered, r.isPrimary)
	})
	return errors.Join(err, r.Cluster.Start(ctx))
}

// loseHost records one time: from the moment at which the primary's node is frozen to the standby's first answer.
func (r *slowRound) loseHost(ctx context.Context, took *report.Series) error {
	machines, err := r.Client.Machines(ctx, r.app.Name)
	i := slices.IndexFunc(machines, func(m api.Machine) bool { return m.Config.IsStandby() })
	if i < 0 {
		return errors.Join(err, errors.New("the app has no standby"))
	}
	answeredAt := make(chan time.Time, 1)
	load := r.traffic.Load(r.app)
	load.Edges = []loadgen.Edge{r.near}
	load.OnResult = func(due time.Time, result loadgen.Result) {
		if result.Machine == machines[i].ID {
			select {
			case answeredAt <- due.Add(result.Took):
			default:
			}
		}
	}
	err = r.traffic.During(ctx, load, func() error {
		tasks.Pause(ctx, failoverMargin)
		began := time.Now()
		undo := pauseHost(r.primaryHost())
		select {
		case at := <-answeredAt:
			took.Record(at.Sub(began))
			return undo()
		case <-time.After(r.Timeout):
			return errors.Join(errors.New("the standby did not answer"), undo())
		case <-ctx.Done():
			return undo()
		}
	})
	return errors.Join(err, r.Cluster.Start(ctx))
}
