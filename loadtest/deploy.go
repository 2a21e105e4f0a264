package loadtest

import (
	"context"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/report"
	"rouse/internal/model/cluster"
	"rouse/loadtest/internal/harness"
)

// deployScenario measures whether deploys fail or delay requests, and how long a deploy takes.
var deployScenario = Scenario{
	Name:      "deploy",
	Summary:   "Deploy an app again and again under steady traffic",
	Defaults:  withOpenLoop(500, Options{Rounds: 10, Machines: 2, Hosts: 2, Strategy: string(cluster.Rolling)}),
	Remote:    true,
	AnyDriver: true,
	run:       runDeploy,
}

func runDeploy(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d %s deploys of %d machines, under %d requests a second", o.Rounds, o.Strategy, o.Machines, o.Rate)
	if err := h.StartCluster(ctx, o.Hosts); err != nil {
		return err
	}
	config := h.AppConfig()
	config.Services[0].MinMachinesRunning = o.Machines
	app, err := h.Deploy(ctx, config)
	if err != nil {
		return err
	}
	var seconds []float64
	err = h.WithTraffic(ctx, func(traffic *harness.Traffic) error {
		return traffic.During(ctx, traffic.Load(app), func() error {
			// A second of undisturbed traffic comes before each deploy, and after the last.
			for version := 1; tasks.Pause(ctx, time.Second) && version <= o.Rounds; version++ {
				began := time.Now()
				traffic.Markf("deploy %d begins", version)
				if err := h.Redeploy(ctx, app, version); err != nil {
					return err
				}
				seconds = append(seconds, time.Since(began).Seconds())
			}
			return ctx.Err()
		})
	})
	if err != nil {
		return err
	}
	h.Report.AddRounds("deploy_seconds", "time for a deploy", seconds, report.Seconds)
	return nil
}
