package loadtest

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/harness"
)

// herdScenario measures a thundering herd: many requests at the same moment to one stopped app
// that boots slowly. It reports their latency, the node's memory for each held request, and how
// often the machine was started.
var herdScenario = Scenario{
	Name:      "herd",
	Summary:   "Hold many requests at once on one sleeping app",
	Defaults:  Options{Requests: 10_000, Boot: 4 * time.Second, Posts: 10, Timeout: time.Minute},
	Remote:    true,
	AnyDriver: true,
	run:       runHerd,
}

// herdHardLimit is the app's hard_limit, which keeps the requests from overrunning the app's accept queue.
const herdHardLimit = 256

func runHerd(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d requests at once, each on its own connection, to a stopped app that takes %s to boot", o.Requests, o.Boot)
	// A node sheds held requests before it is full, so the herd may take only seven eighths of its limit.
	limit := (o.Requests + herdHardLimit) * 8 / 7
	if err := h.StartCluster(ctx, 1, "--max-connections", strconv.Itoa(limit)); err != nil {
		return err
	}
	config := h.AppConfig()
	config.Services[0].Concurrency.HardLimit = herdHardLimit
	app, err := h.Deploy(ctx, config)
	if err != nil {
		return err
	}
	if err := h.StopWithSlowBoot(ctx, app, o.Boot); err != nil {
		return err
	}
	tasks.Pause(ctx, time.Second)
	stopWatching := watchHeldRequests(ctx, h.Client, app.Name)
	err = h.WithTraffic(ctx, func(traffic *harness.Traffic) error {
		load := traffic.Load(app)
		load.Requests = o.Requests
		load.Connections = o.Requests
		load.Run(ctx, traffic.Recorder)
		return nil
	})
	peak := stopWatching()
	if err != nil {
		return err
	}
	if peak.requests > 0 {
		h.Report.Add("held", "most that were held at once", peak.requests, report.Count)
		h.Report.Add("kb_each", "the node's memory for each, without the kernel's", peak.memoryGrowth/peak.requests/1000, "KB")
	}
	starts, err := h.CountStarts(ctx, app.Name, app.Machine.ID)
	h.Report.Add("starts", "starts of the machine", float64(starts), report.Count)
	return err
}

// heldPeak is the most requests that a gate held, and by how many bytes its node's resident memory had grown by then.
type heldPeak struct{ requests, memoryGrowth float64 }

// watchHeldRequests reads a node's memory at rest, and then polls the node's metrics until stop is
// called. The peak is zero if the node is not the app's host.
func watchHeldRequests(ctx context.Context, node *client.Client, app string) (stop func() heldPeak) {
	atRest, err := node.Metrics(ctx)
	if err != nil {
		return func() heldPeak { return heldPeak{} }
	}
	ctx, cancel := context.WithCancel(ctx)
	var peak heldPeak
	var polling sync.WaitGroup
	polling.Go(func() {
		for tasks.Pause(ctx, 100*time.Millisecond) {
			now, _ := node.Metrics(ctx)
			if held := now[fmt.Sprintf("rouse_gate_held_requests{app=%q}", app)]; held >= peak.requests {
				peak = heldPeak{held, now[harness.ResidentBytes] - atRest[harness.ResidentBytes]}
			}
		}
	})
	return func() heldPeak {
		cancel()
		polling.Wait()
		return peak
	}
}
