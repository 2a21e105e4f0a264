package loadtest

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// stampedeScenario measures many wakes at once: each of many stopped apps gets one request at the
// same moment. Its baseline, which the report calls the floor, starts as many processes directly.
var stampedeScenario = Scenario{
	Name:     "stampede",
	Summary:  "Wake many stopped apps at once, beside starting them directly",
	Defaults: Options{Apps: 500, Rounds: 3},
	run:      runStampede,
}

func runStampede(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d stopped apps each get a request at the same moment, in %d rounds", o.Apps, o.Rounds)
	if err := h.StartCluster(ctx, 1); err != nil {
		return err
	}
	apps, err := h.CreateApps(ctx, o.Apps, func(int, *machine.Config) {})
	if err != nil {
		return err
	}
	r := h.Report
	wakes := r.Series("woken", "woken by a request")
	execs := r.Series("floor", "started directly")
	var wakeSeconds, execSeconds, ratios []float64
	for round := range o.Rounds {
		h.Progressf("round %d of %d", round+1, o.Rounds)
		stop := func(ctx context.Context, i int) error { return h.Act(ctx, apps[i], client.Stop) }
		if err := harness.InParallel(ctx, len(apps), 16, stop); err != nil {
			return err
		}
		executed, err := execAllAtOnce(ctx, h, execs, len(apps))
		if err != nil {
			return err
		}
		woken, err := wakeAllAtOnce(ctx, h, wakes, apps)
		if err != nil {
			return err
		}
		wakeSeconds = append(wakeSeconds, woken)
		execSeconds = append(execSeconds, executed)
		ratios = append(ratios, woken/executed)
	}
	r.AddRounds("woken_seconds", "until the last has answered, woken", wakeSeconds, report.Seconds)
	r.AddRounds("floor_seconds", "until the last has answered, started directly", execSeconds, report.Seconds)
	r.AddRounds("floor_ratio", "woken, as a multiple of that", ratios, report.Times)
	return nil
}

func execAllAtOnce(ctx context.Context, h *harness.Harness, series *report.Series, count int) (seconds float64, err error) {
	kills := make([]func(), count)
	seconds, err = timeAllAtOnce(ctx, h, series, count, func(i int) (err error) {
		kills[i], err = execExample(ctx, h.Executable)
		return err
	})
	for _, kill := range kills {
		if kill != nil {
			kill()
		}
	}
	return seconds, err
}

func wakeAllAtOnce(ctx context.Context, h *harness.Harness, series *report.Series, apps []harness.App) (seconds float64, err error) {
	return timeAllAtOnce(ctx, h, series, len(apps), func(i int) error {
		result := loadgen.Once(ctx, h.Edges[0], apps[i].App)
		if result.Err() == nil && result.WaitedFor != fromStopped.wake {
			return fmt.Errorf("%s was not stopped", apps[i].Name)
		}
		return result.Err()
	})
}

// timeAllAtOnce makes count calls of act at once. It records when each call ended, and returns the seconds until all had.
func timeAllAtOnce(ctx context.Context, h *harness.Harness, series *report.Series, count int, act func(i int) error) (float64, error) {
	tasks.Pause(ctx, 10*settleTime(h))
	began := time.Now()
	durations := make([]time.Duration, count)
	err := harness.InParallel(ctx, count, count, func(_ context.Context, i int) error {
		err := act(i)
		durations[i] = time.Since(began)
		return err
	})
	seconds := time.Since(began).Seconds()
	for _, took := range durations {
		series.Record(took)
	}
	return seconds, err
}
