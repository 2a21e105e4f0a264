package loadtest

import (
	"context"
	"time"

	"rouse/internal/client"
	"rouse/internal/lab/example"
	"rouse/internal/lab/report"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/machine"
)

var cold = Scenario{
	Name: "cold", Summary: "Time the first request to a suspended and a stopped machine, beside their floors", Remote: true, AnyDriver: true,
	Defaults: Options{Rounds: 200}, run: runCold,
}

func runCold(ctx context.Context, t *trial) error {
	if err := t.startUsual(ctx, 1); err != nil {
		return err
	}
	a, err := t.deploy(ctx, t.config())
	if err != nil {
		return err
	}
	r := t.report
	driver := a.machine.Driver
	t.summarize("%d rounds under the %s driver, from a new connection to the whole answer", t.Rounds, driver)
	first := func(key, label string, how client.Action) sampler {
		return sampler{r.Series(key, label), t.firstRequest(ctx, t.edges[0], a, how)}
	}
	suspended := first("suspended", "to a suspended machine", client.Suspend)
	stopped := first("stopped", "to a stopped machine", client.Stop)
	running := first("running", "to a running machine", "")
	samplers := []sampler{stopped, running, suspended}
	floor, err := t.floorOf(ctx, a)
	if floor.series != nil {
		samplers = []sampler{stopped, running, floor, suspended} // a bare restore leaves the snapshot for the wake
	}
	if err == nil {
		err = t.sampleInTurn(samplers...)
	}
	if err != nil {
		return err
	}
	t.addExcess("suspended_excess", "suspended, over running", suspended.series, running.series)
	switch {
	case floor.series == nil:
	case driver.IsVM():
		r.Add("floor_ratio", "suspended, over a bare restore, at p50", suspended.series.Percentile(50)/floor.series.Percentile(50), report.Times)
	default:
		t.addExcess("stopped_excess", "stopped, over its floor", stopped.series, floor.series)
		r.Add("floor_ratio", "stopped, as a multiple of its floor, at p50", stopped.series.Percentile(50)/floor.series.Percentile(50), report.Times)
	}
	if t.remote() || driver != machine.Process {
		return nil
	}
	return t.measureSlowBoots(ctx, a)
}

// measureSlowBoots finds the longest time from an app's listening to the arrival of the
// request that woke it.
func (t *trial) measureSlowBoots(ctx context.Context, a app) error {
	var worst time.Duration
	for _, boot := range []time.Duration{50 * time.Millisecond, 300 * time.Millisecond, 1100 * time.Millisecond} {
		for range min(t.Rounds/2, 5) {
			if err := t.stopWithSlowBoot(ctx, a, boot); err != nil {
				return err
			}
			answer, err := visitor.Get(ctx, t.edges[0].Addr, a.Host, example.AgePath)
			if err != nil {
				return err
			}
			late, err := time.ParseDuration(answer.Body)
			if err != nil {
				return err
			}
			worst = max(worst, late)
		}
	}
	if worst > 0 {
		t.report.Add("slow_boot_lag", "longest from listening to the request, after boots of 50 to 1100 ms", worst.Seconds()*1000, report.Millis)
	}
	return nil
}
