package loadtest

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/internal/lab/wan"
	"rouse/loadtest/internal/loadgen"
)

var regions = Scenario{
	Name: "regions", Summary: "Time wakes of one machine through near and far edges", Remote: true,
	Defaults: Options{Rounds: 100, RoundTrip: 40 * time.Millisecond}, run: runRegions,
}

func runRegions(ctx context.Context, t *trial) error {
	names := t.Targets
	t.summarize("%d rounds of first requests to one machine, through each edge", t.Rounds)
	if !t.remote() {
		names = []string{"its own host", fmt.Sprint("an edge ", t.RoundTrip, " away")}
		if err := t.startNearAndFar(ctx); err != nil {
			return err
		}
	}
	a, err := t.deploy(ctx, t.config())
	if err != nil {
		return err
	}
	tasks.Pause(ctx, 10*t.RoundTrip) // for the edges' spare links
	states := []string{"suspended", "stopped", "running"}
	var samplers []sampler
	for i, edge := range t.edges {
		for j, how := range []client.Action{client.Suspend, client.Stop, ""} {
			samplers = append(samplers, sampler{t.report.Series(fmt.Sprint("edge", i+1, "_", states[j]), states[j]+", through "+names[i]), t.firstRequest(ctx, edge, a, how)})
		}
	}
	if err := t.sampleInTurn(samplers...); err != nil {
		return err
	}
	for i, s := range samplers[len(states):] {
		t.report.Add(s.series.Key+"_added", s.series.Label+", over the first at p50", s.series.Percentile(50)-samplers[i%len(states)].series.Percentile(50), report.Millis)
	}
	return nil
}

func (t *trial) startNearAndFar(ctx context.Context) error {
	t.cluster = &localnode.Cluster{Command: []string{t.self}, Dir: t.dir, Network: wan.New()}
	host, err := t.addNode("host", "near")
	if err != nil {
		return err
	}
	edge, err := t.addNode("edge", "far", "--roles", "edge")
	if err != nil {
		return err
	}
	t.cluster.Network.SetRoundTrip(host.Site, edge.Site, t.RoundTrip)
	err = t.start(ctx)
	t.edges = append(t.edges, loadgen.Edge{Addr: edge.HTTP})
	return err
}
