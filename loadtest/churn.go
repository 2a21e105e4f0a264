package loadtest

import (
	"context"
	"math/rand/v2"
	"time"

	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

var churn = Scenario{
	Name: "churn", Summary: "Send Zipf traffic to many apps, which sleep and wake", Remote: true, AnyDriver: true,
	Defaults: steady(200, Options{Duration: 30 * time.Second, Apps: 100, Idle: time.Second, Hosts: 1}), run: runChurn,
}

func runChurn(ctx context.Context, t *trial) error {
	t.summarize("%d requests a second to %d apps that sleep after %s, for %s", t.Rate, t.Apps, t.Idle, t.Duration)
	apps, err := t.startChurners(ctx)
	if err != nil {
		return err
	}
	return t.withTraffic(ctx, func(tr *traffic) error {
		tr.zipfLoad(apps).Run(ctx, tr.Recorder)
		return nil
	})
}

// startChurners makes apps that suspend and stop in turn.
func (t *trial) startChurners(ctx context.Context) ([]app, error) {
	if err := t.startUsual(ctx, t.Hosts); err != nil {
		return nil, err
	}
	return t.createApps(ctx, t.Apps, func(i int, config *machine.Config) {
		config.Services[0].Autostop = []machine.Autostop{machine.AutostopSuspend, machine.AutostopStop}[i%2]
		config.Wake.Idle = machine.Duration(t.Idle)
	})
}

// zipfLoad gives the nth app a share in proportion to 1/n^1.1, in the same order each run.
func (tr *traffic) zipfLoad(apps []app) loadgen.Load {
	load := tr.load(apps...)
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(len(apps)-1))
	load.Choose = func(int) loadgen.App { return apps[zipf.Uint64()].App }
	return load
}
