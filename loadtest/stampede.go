package loadtest

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

var stampede = Scenario{
	Name: "stampede", Summary: "Wake many stopped apps at once, beside starting them directly",
	Defaults: Options{Apps: 500, Rounds: 3}, run: runStampede,
}

func runStampede(ctx context.Context, t *trial) error {
	t.summarize("%d stopped apps each get a request at the same moment, in %d rounds", t.Apps, t.Rounds)
	if err := t.startUsual(ctx, 1); err != nil {
		return err
	}
	apps, err := t.createApps(ctx, t.Apps, func(int, *machine.Config) {})
	if err != nil {
		return err
	}
	var woken, direct, ratios []float64
	for round := range t.Rounds {
		t.sayf("round %d of %d", round+1, t.Rounds)
		if err := inParallel(ctx, len(apps), 16, func(ctx context.Context, i int) error { return t.act(ctx, apps[i], client.Stop) }); err != nil {
			return err
		}
		ends := make([]func(), len(apps))
		floor, err := t.allAtOnce(ctx, t.report.Series("floor", "started directly"), func(i int) (err error) { ends[i], err = t.execDirectly(ctx); return err })
		for _, end := range ends {
			if end != nil {
				end()
			}
		}
		if err != nil {
			return err
		}
		took, err := t.allAtOnce(ctx, t.report.Series("woken", "woken by a request"), func(i int) error {
			answer := loadgen.Once(ctx, t.edges[0], apps[i].App)
			if answer.Err() == nil && answer.WaitedFor != "stopped" {
				return fmt.Errorf("%s was not stopped", apps[i].Name)
			}
			return answer.Err()
		})
		if err != nil {
			return err
		}
		woken = append(woken, took)
		direct = append(direct, floor)
		ratios = append(ratios, took/floor)
	}
	t.report.Latencies[0], t.report.Latencies[1] = t.report.Latencies[1], t.report.Latencies[0]
	t.report.AddRounds("woken_seconds", "until the last has answered, woken", woken, report.Seconds)
	t.report.AddRounds("floor_seconds", "until the last has answered, started directly", direct, report.Seconds)
	t.report.AddRounds("floor_ratio", "woken, as a multiple of that", ratios, report.Times)
	return nil
}

// allAtOnce returns the seconds until act has finished for every app.
func (t *trial) allAtOnce(ctx context.Context, series *report.Series, act func(i int) error) (float64, error) {
	tasks.Pause(ctx, 10*t.quiet())
	began := time.Now()
	took := make([]time.Duration, t.Apps)
	err := inParallel(ctx, t.Apps, t.Apps, func(_ context.Context, i int) error {
		defer func() { took[i] = time.Since(began) }()
		return act(i)
	})
	seconds := time.Since(began).Seconds()
	for _, each := range took {
		series.Record(each)
	}
	return seconds, err
}
