package loadtest

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// sampler times one kind of event, such as a wake, each time that sample is called.
type sampler struct {
	series *report.Series
	sample func() (time.Duration, error)
}

func (s sampler) median() float64 { return s.series.Percentile(50) }

// sampleInTurn takes one sample from each sampler in each round, so that a change in the
// server's speed affects all samplers alike.
func sampleInTurn(h *harness.Harness, rounds int, samplers ...sampler) error {
	progress := rate.Sometimes{Interval: 5 * time.Second}
	for round := range rounds {
		progress.Do(func() { h.Progressf("round %d of %d", round+1, rounds) })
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

// settleTime is the pause before every sample, so that each begins on an idle server. A sandbox
// needs longer: its stop has to finish, and then the host creates its next container ahead of time.
func settleTime(h *harness.Harness) time.Duration {
	if h.AppsAreLocalProcesses() {
		return 100 * time.Millisecond
	}
	return 500 * time.Millisecond
}

// initialState is the state of a machine before a request is timed.
type initialState struct {
	name string
	// action puts a running machine into the state, and wake is what Server-Timing then says of a request.
	action client.Action
	wake   string
}

var (
	fromSuspended = initialState{name: "suspended", action: client.Suspend, wake: "suspended"}
	fromStopped   = initialState{name: "stopped", action: client.Stop, wake: "stopped"}
	fromRunning   = initialState{name: "running"}
)

// timeFirstRequest puts an app's machine into a state, and times a request on a new connection.
// It fails unless the proxy reports the kind of wake that is being measured.
func timeFirstRequest(
	ctx context.Context, h *harness.Harness, edge loadgen.Edge, app harness.App, from initialState,
) (time.Duration, error) {
	if from.action != "" {
		if err := h.Act(ctx, app, from.action); err != nil {
			return 0, err
		}
	}
	tasks.Pause(ctx, settleTime(h))
	result := loadgen.Once(ctx, edge, app.App)
	if result.Err() == nil && result.WaitedFor != from.wake {
		return 0, fmt.Errorf("Server-Timing said %q, and should have said %q", result.WaitedFor, from.wake)
	}
	return result.Took, result.Err()
}
