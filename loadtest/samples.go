package loadtest

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/loadgen"
)

// sampler is one of the things that a scenario measures in turn.
type sampler struct {
	series *report.Series
	sample func() (time.Duration, error)
}

func (t *trial) sampleInTurn(samplers ...sampler) error {
	for round, said := 0, (time.Time{}); round < t.Rounds; round++ {
		if time.Since(said) > 5*time.Second {
			said = time.Now()
			t.sayf("round %d of %d", round+1, t.Rounds)
		}
		for _, s := range samplers {
			took, err := s.sample()
			if err != nil {
				return fmt.Errorf("%s: %w", s.series.Label, err)
			}
			s.series.Record(took)
		}
	}
	return nil
}

// quiet comes before every sample, so that all begin on an idle server. A sandbox needs
// longer, for its stop to finish and for the container that is made ahead after that.
func (t *trial) quiet() time.Duration {
	if t.sharesFiles() {
		return 100 * time.Millisecond
	}
	return 500 * time.Millisecond
}

var wakesAfter = map[client.Action]string{client.Stop: "stopped", client.Suspend: "suspended"}

// firstRequest puts an app to sleep, unless how is empty, and times a request on a new
// connection. The proxy has to report the kind of wake that is being measured.
func (t *trial) firstRequest(ctx context.Context, edge loadgen.Edge, a app, how client.Action) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		if how != "" {
			if err := t.act(ctx, a, how); err != nil {
				return 0, err
			}
		}
		tasks.Pause(ctx, t.quiet())
		answer := loadgen.Once(ctx, edge, a.App)
		if answer.Err() == nil && answer.WaitedFor != wakesAfter[how] {
			return 0, fmt.Errorf("Server-Timing said %q, and should have said %q", answer.WaitedFor, wakesAfter[how])
		}
		return answer.Took, answer.Err()
	}
}

// addExcess adds by how much one series is above another, at p50 and p99.
func (t *trial) addExcess(key, label string, series, floor *report.Series) {
	for _, percentile := range []float64{50, 99} {
		t.report.Add(fmt.Sprint(key, "_p", percentile), fmt.Sprint(label, ", at p", percentile), series.Percentile(percentile)-floor.Percentile(percentile), report.Millis)
	}
}
