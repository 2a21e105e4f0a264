package loadtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/report"
	"rouse/internal/model/cluster"
)

var deploys = Scenario{
	Name: "deploy", Summary: "Deploy an app again and again under steady traffic", Remote: true, AnyDriver: true,
	Defaults: steady(500, Options{Rounds: 10, Machines: 2, Hosts: 2, Strategy: string(cluster.Rolling)}), run: runDeploys,
}

func checkStrategy(name string) error {
	if name != "" && !slices.Contains(cluster.Strategies, cluster.Strategy(name)) {
		return fmt.Errorf("--strategy is %q: use one of %s", name, cluster.Strategies)
	}
	return nil
}

func runDeploys(ctx context.Context, t *trial) error {
	t.summarize("%d %s deploys of %d machines, under %d requests a second", t.Rounds, t.Strategy, t.Machines, t.Rate)
	if err := t.startUsual(ctx, t.Hosts); err != nil {
		return err
	}
	config := t.config()
	config.Services[0].MinMachinesRunning = t.Machines
	a, err := t.deploy(ctx, config)
	if err != nil {
		return err
	}
	var seconds []float64
	err = t.withTraffic(ctx, func(tr *traffic) error {
		return tr.during(ctx, tr.load(a), func() error {
			for tasks.Pause(ctx, time.Second) && len(seconds) < t.Rounds {
				began := time.Now()
				tr.Markf("deploy %d begins", len(seconds)+1)
				if err := t.redeploy(ctx, a, len(seconds)+1); err != nil {
					return err
				}
				seconds = append(seconds, time.Since(began).Seconds())
			}
			return ctx.Err()
		})
	})
	if err == nil {
		t.report.AddRounds("deploy_seconds", "time for a deploy", seconds, report.Seconds)
	}
	return err
}

func (t *trial) redeploy(ctx context.Context, a app, number int) error {
	config := a.machine.Config
	config.Env = map[string]string{deployVariable: strconv.Itoa(number)}
	maps.Copy(config.Env, a.machine.Config.Env)
	_, err := t.release(ctx, a.Name, config, cluster.Strategy(t.Strategy))
	return err
}
