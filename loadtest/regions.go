package loadtest

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

// regionsScenario measures what a distant edge adds to a wake. It times requests to one suspended,
// stopped and running machine through each edge, and compares each edge with the first.
var regionsScenario = Scenario{
	Name:     "regions",
	Summary:  "Time wakes of one machine through near and far edges",
	Defaults: Options{Rounds: 100, RoundTrip: 40 * time.Millisecond},
	Remote:   true,
	run:      runRegions,
}

func runRegions(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d rounds of first requests to one machine, through each edge", o.Rounds)
	edgeNames := o.Targets
	if !h.IsRemote() {
		edgeNames = []string{"its own host", fmt.Sprint("an edge ", o.RoundTrip, " away")}
		if err := startHostAndFarEdge(ctx, h, o.RoundTrip); err != nil {
			return err
		}
	}
	app, err := h.Deploy(ctx, h.AppConfig())
	if err != nil {
		return err
	}
	tasks.Pause(ctx, 10*o.RoundTrip) // for the edges to open their spare links
	states := []initialState{fromSuspended, fromStopped, fromRunning}
	var samplers []sampler
	for i, edge := range h.Edges {
		for _, from := range states {
			series := h.Report.Series(fmt.Sprint("edge", i+1, "_", from.name), from.name+", through "+edgeNames[i])
			samplers = append(samplers, sampler{series, func() (time.Duration, error) { return timeFirstRequest(ctx, h, edge, app, from) }})
		}
	}
	if err := sampleInTurn(h, o.Rounds, samplers...); err != nil {
		return err
	}
	for i, s := range samplers[len(states):] {
		atFirstEdge := samplers[i%len(states)]
		h.Report.Add(s.series.Key+"_added", s.series.Label+", over the first at p50", s.median()-atFirstEdge.median(), report.Millis)
	}
	return nil
}

func startHostAndFarEdge(ctx context.Context, h *harness.Harness, roundTrip time.Duration) error {
	h.SimulateNetwork()
	host, err := h.AddNode("host", "near")
	if err != nil {
		return err
	}
	edge, err := h.AddNode("edge", "far", "--roles", "edge")
	if err != nil {
		return err
	}
	h.Cluster.Network.SetRoundTrip(host.Site, edge.Site, roundTrip)
	if err := h.StartNodes(ctx); err != nil {
		return err
	}
	h.Edges = append(h.Edges, loadgen.Edge{Addr: edge.HTTP})
	return nil
}
