package loadtest

import (
	"context"
	"time"

	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/neighbours"
)

// neighboursScenario measures what each of several abusers costs a quiet app on the same node,
// beside the same app on another node. Package neighbours has the courses.
var neighboursScenario = Scenario{
	Name:    "neighbours",
	Summary: "Check that a quiet app is served, and promptly, beside each of several abusers",
	Defaults: Options{
		Rate:     25,
		Duration: 4 * time.Second,
		Timeout:  5 * time.Second,
		Courses:  neighbours.Courses(),
	},
	run:   runNeighbours,
	check: func(o Options) error { return neighbours.Validate(o.Courses, o.Duration) },
}

func runNeighbours(ctx context.Context, h *harness.Harness, o Options) error {
	return neighbours.Run(ctx, h, o.Courses)
}
