package loadtest

import (
	"context"
	"time"

	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

// churnScenario measures the latency that visitors see of many apps that keep sleeping and
// waking. A few apps get most of the requests, and the rest are asleep most of the time.
var churnScenario = Scenario{
	Name:      "churn",
	Summary:   "Send Zipf traffic to many apps, which sleep and wake",
	Defaults:  withOpenLoop(200, Options{Duration: 30 * time.Second, Apps: 100, Idle: time.Second, Hosts: 1}),
	Remote:    true,
	AnyDriver: true,
	run:       runChurn,
}

func runChurn(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d requests a second to %d apps that sleep after %s, for %s", o.Rate, o.Apps, o.Idle, o.Duration)
	apps, err := startSleepingApps(ctx, h, o)
	if err != nil {
		return err
	}
	return h.WithTraffic(ctx, func(traffic *harness.Traffic) error {
		traffic.ZipfLoad(apps).Run(ctx, traffic.Recorder)
		return nil
	})
}

// startSleepingApps starts the cluster, with apps of which half suspend and half stop when they are idle.
func startSleepingApps(ctx context.Context, h *harness.Harness, o Options) ([]harness.App, error) {
	if err := h.StartCluster(ctx, o.Hosts); err != nil {
		return nil, err
	}
	return h.CreateApps(ctx, o.Apps, func(i int, config *machine.Config) {
		config.Services[0].Autostop = []machine.Autostop{machine.AutostopSuspend, machine.AutostopStop}[i%2]
		config.Wake.Idle = machine.Duration(o.Idle)
	})
}
