package loadtest

import (
	"context"
	"errors"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// sleepersScenario measures what stopped machines cost their host: its memory and idle CPU time
// with many of them, and how long it then takes to restart.
var sleepersScenario = Scenario{
	Name:     "sleepers",
	Summary:  "Weigh many stopped machines on one host, and restart it",
	Defaults: Options{Apps: 10_000, Duration: 20 * time.Second},
	run:      runSleepers,
}

func runSleepers(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d apps, each with one stopped machine, on one node", o.Apps)
	if err := h.StartCluster(ctx, 1); err != nil {
		return err
	}
	tasks.Pause(ctx, o.Duration/4)
	emptyNode, err := h.Client.Metrics(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	apps, err := h.CreateApps(ctx, o.Apps, func(_ int, config *machine.Config) {
		config.Services[0].Autostop = machine.AutostopStop
	})
	if err != nil {
		return err
	}
	h.Report.Add("created", "apps created, with their machines", float64(o.Apps)/time.Since(began).Seconds(), "/s")
	if err := h.Act(ctx, apps[0], client.Stop); err != nil { // only the first app was booted
		return err
	}
	if err := measureRestart(ctx, h, apps[len(apps)-1]); err != nil {
		return err
	}
	return measureIdleCost(ctx, h, o, emptyNode[harness.ResidentBytes])
}

// measureRestart times the node's start and a wake of app, and leaves app stopped again.
func measureRestart(ctx context.Context, h *harness.Harness, app harness.App) error {
	node := h.FirstNode()
	if err := node.Stop(); err != nil {
		return err
	}
	began := time.Now()
	if err := node.Start(); err != nil {
		return err
	}
	if err := loadgen.Once(ctx, loadgen.Edge{Addr: node.HTTP}, app.App).Err(); err != nil {
		return err
	}
	h.Report.Add("restart", "from the node's start until one of them has answered", time.Since(began).Seconds()*1000, report.Millis)
	if err := h.StartNodes(ctx); err != nil { // the node has new addresses
		return err
	}
	return h.Act(ctx, app, client.Stop)
}

func measureIdleCost(ctx context.Context, h *harness.Harness, o Options, emptyNodeBytes float64) error {
	h.Progressf("resting for %s", o.Duration*3/2)
	tasks.Pause(ctx, o.Duration/2)
	before, beforeErr := cpu.Used(h.FirstNode().PID())
	tasks.Pause(ctx, o.Duration)
	after, afterErr := cpu.Used(h.FirstNode().PID())
	metrics, metricsErr := h.Client.Metrics(ctx)
	growth := metrics[harness.ResidentBytes] - emptyNodeBytes
	h.Report.Add("cpu", "the node's share of a core, at rest", 100*(after-before).Seconds()/o.Duration.Seconds(), report.Percent)
	h.Report.Add("kb_each", "resident memory for each, over an empty node", growth/float64(o.Apps)/1000, "KB")
	return errors.Join(beforeErr, afterErr, metricsErr)
}
