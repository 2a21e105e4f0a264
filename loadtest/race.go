package loadtest

import (
	"context"
	"time"

	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/proxybench"
)

// raceScenario measures the proxy's throughput, latency and memory beside those of other reverse
// proxies. Package proxybench has the benchmark's cases.
var raceScenario = Scenario{
	Name:    "race",
	Summary: "Race the proxy against nginx, HAProxy, Caddy and Traefik, where they are installed",
	Defaults: Options{
		Rounds:          7,
		Duration:        2 * time.Second,
		Connections:     64,
		Megabytes:       1000,
		RoundTrip:       80 * time.Millisecond,
		IdleConnections: 5000,
		Courses:         proxybench.DefaultCases(),
	},
	run:            runProxyBenchmark,
	check:          func(o Options) error { return o.benchOptions().Check() },
	needsNamespace: func(o Options) bool { return o.benchOptions().UsesMesh() },
}

func runProxyBenchmark(ctx context.Context, h *harness.Harness, o Options) error {
	return proxybench.Run(ctx, h, o.benchOptions())
}

func (o Options) benchOptions() proxybench.Options {
	return proxybench.Options{
		Cases:           o.Courses,
		Rounds:          o.Rounds,
		Megabytes:       o.Megabytes,
		RoundTrip:       o.RoundTrip,
		IdleConnections: o.IdleConnections,
	}
}
