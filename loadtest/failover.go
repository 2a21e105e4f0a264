package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// failoverScenario measures the time from the loss of an app's host to the first response of the
// app's standby, and what the loss costs a steady stream of requests.
var failoverScenario = Scenario{
	Name:          "failover",
	Summary:       "Lose an app's host under steady traffic, and time its standby's first answer",
	Defaults:      withOpenLoop(200, Options{Rounds: 15, Duration: 2 * time.Minute}),
	Remote:        true,
	run:           runFailover,
	injectsFaults: true,
}

// failoverMargin is how long traffic flows before a fault, and how long the host stays down after
// the standby's first response.
const failoverMargin = time.Second

// hostFault is one way to lose a host. The report has its key and name.
type hostFault struct {
	key, name string
	inject    func(*localnode.Node) (undo func() error)
}

var hostFaults = []hostFault{{"killed", "kill -9", killHost}, {"silent", "SIGSTOP", pauseHost}}

func killHost(n *localnode.Node) (undo func() error) {
	n.Kill()
	return n.Start
}

func pauseHost(n *localnode.Node) (undo func() error) {
	pauseErr := n.Pause()
	return func() error {
		resumeErr := n.Resume()
		return errors.Join(pauseErr, resumeErr)
	}
}

func runFailover(ctx context.Context, h *harness.Harness, o Options) error {
	if h.IsRemote() {
		return observeFailover(ctx, h, o)
	}
	h.Summarizef("%d rounds of losing a host in two ways, under %d requests a second", o.Rounds, o.Rate)
	if err := h.StartCluster(ctx, 2); err != nil {
		return err
	}
	return h.WithTraffic(ctx, func(traffic *harness.Traffic) error {
		var samplers []sampler
		for _, fault := range hostFaults {
			series := h.Report.Series(fault.key, "the standby's first answer after "+fault.name)
			samplers = append(samplers, sampler{series, func() (time.Duration, error) { return timeFailover(ctx, h, traffic, fault) }})
		}
		return sampleInTurn(h, o.Rounds, samplers...)
	})
}

func deployWithStandby(ctx context.Context, h *harness.Harness, warm bool) (app harness.App, standby api.Machine, err error) {
	config := h.AppConfig()
	config.Wake.WarmStandby = warm
	config.Wake.Standby = nil
	app, err = h.Deploy(ctx, config)
	if err != nil {
		return app, standby, err
	}
	machines, err := h.Client.Machines(ctx, app.Name)
	if err != nil || len(machines) != 2 {
		return app, standby, errors.Join(err, errors.New("the app got no standby: that takes a second host"))
	}
	return app, machines[1], nil
}

// timeFailover deploys a new app each time, since a standby waits longer before each demotion.
func timeFailover(ctx context.Context, h *harness.Harness, traffic *harness.Traffic, fault hostFault) (time.Duration, error) {
	app, standby, err := deployWithStandby(ctx, h, false)
	if err != nil {
		return 0, err
	}
	nodes := h.Cluster.Nodes
	host := nodes[slices.IndexFunc(nodes, func(n *localnode.Node) bool { return n.Name == app.Machine.Host })]
	var took time.Duration
	err = traffic.During(ctx, traffic.Load(app), func() error {
		tasks.Pause(ctx, failoverMargin)
		traffic.Markf("%s to %s", fault.name, host.Name)
		began := time.Now()
		undo := fault.inject(host)
		waitErr := harness.Retry(ctx, func() error {
			took = traffic.FirstResponse(standby.ID).Sub(began)
			if took < 0 {
				return fmt.Errorf("the standby's first answer did not come after the %s", fault.name)
			}
			return nil
		})
		tasks.Pause(ctx, failoverMargin)
		undoErr := undo()
		startErr := h.StartNodes(ctx)
		if err := errors.Join(waitErr, undoErr, startErr); err != nil {
			return err
		}
		return h.Client.Wait(ctx, app.Name, standby.ID, machine.Stopped) // the load goes on during the demotion
	})
	deleteErr := h.Client.DeleteApp(ctx, app.Name)
	return took, errors.Join(err, deleteErr)
}

// observeFailover is the scenario for a remote cluster, whose operator takes the host down.
func observeFailover(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d requests a second for %s to an app with a standby, and no fault of the tool's", o.Rate, o.Duration)
	app, standby, err := deployWithStandby(ctx, h, false)
	if err != nil {
		return err
	}
	h.Progressf("The app is on %s, and its standby on %s. Within %s, take %[1]s down, and bring it back.",
		app.Machine.Host, standby.Host, o.Duration)
	var gap time.Duration
	err = h.WithTraffic(ctx, func(traffic *harness.Traffic) error {
		standbyResponded := func() bool { return !traffic.FirstResponse(standby.ID).IsZero() }
		var lastFromPrimary atomic.Pointer[time.Time] // before the standby's first response
		load := traffic.Load(app)
		load.OnResult = func(due time.Time, result loadgen.Result) {
			if result.Machine == app.Machine.ID && !standbyResponded() {
				lastFromPrimary.Store(new(due.Add(result.Took)))
			}
		}
		return traffic.During(ctx, load, func() error {
			end := time.Now().Add(o.Duration)
			for !standbyResponded() || lastFromPrimary.Load() == nil {
				if !tasks.Pause(ctx, 20*time.Millisecond) || time.Now().After(end) {
					return errors.New("the standby never answered, so no failover was measured")
				}
			}
			traffic.Markf("the standby on %s answers", standby.Host)
			gap = traffic.FirstResponse(standby.ID).Sub(*lastFromPrimary.Load())
			tasks.Pause(ctx, time.Until(end))
			return nil
		})
	})
	if err != nil {
		return err
	}
	h.Report.Add("gap", "from the lost host's last answer to the standby's first", gap.Seconds()*1000, report.Millis)
	return nil
}
