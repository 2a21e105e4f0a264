package loadtest

import (
	"context"
	"fmt"
	"io"
	"time"

	"rouse/internal/client"
	"rouse/internal/localnode"
)

type regionsReport struct {
	Scenario string `json:"scenario"`
	Rounds   int    `json:"rounds"`
	// RoundTrip is the relay's setting. Its timers add a little.
	RoundTrip float64   `json:"round_trip_ms"`
	Local     edgeTimes `json:"local"`
	Remote    edgeTimes `json:"remote"`
}

type edgeTimes struct {
	Warm      latencies `json:"warm"`
	Suspended latencies `json:"suspended"`
	Stopped   latencies `json:"stopped"`
}

// Regions measures requests to one machine through its own host, and through an
// edge that is a round trip away.
func Regions(ctx context.Context, opts Options) (Report, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	report := &regionsReport{Scenario: "regions", Rounds: opts.Rounds, RoundTrip: milliseconds(opts.RoundTrip.Microseconds())}
	return report, withCluster(ctx, true, func(c *localnode.Cluster) error {
		host, err := c.Add("host", "near")
		if err != nil {
			return err
		}
		edge, err := c.Add("edge", "far", "--roles", "edge")
		if err == nil {
			c.Network.SetRoundTrip(host.Site, edge.Site, opts.RoundTrip)
		}
		return err
	}, func(c *localnode.Cluster) error {
		b := &bench{dir: c.Dir, node: c.Nodes[0]}
		if err := b.deploy(ctx); err != nil {
			return err
		}
		time.Sleep(time.Second + 10*opts.RoundTrip) // for the edge to hear of the app, and connect
		var samplers []sampler
		for i, times := range []*edgeTimes{&report.Local, &report.Remote} {
			edge := c.Nodes[i].HTTP
			samplers = append(samplers,
				sampler{&times.Warm, func() (time.Duration, error) { return request(ctx, edge, "") }},
				sampler{&times.Suspended, func() (time.Duration, error) { return b.wakeAfter(ctx, edge, client.Suspend, "desc=suspended") }},
				sampler{&times.Stopped, func() (time.Duration, error) { return b.wakeAfter(ctx, edge, client.Stop, "desc=stopped") }})
		}
		return sampleInTurn(opts, samplers)
	})
}

func (r *regionsReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "regions: %d rounds, through the machine's own host and through an edge %.0f ms away\n\n", r.Rounds, r.RoundTrip)
	writeLatencies(w, "FIRST REQUEST", []namedLatencies{
		{"running, own host", r.Local.Warm}, {"running, far edge", r.Remote.Warm},
		{"suspended, own host", r.Local.Suspended}, {"suspended, far edge", r.Remote.Suspended},
		{"stopped, own host", r.Local.Stopped}, {"stopped, far edge", r.Remote.Stopped},
	})
	hop, suspended, stopped := r.Remote.Warm.P50-r.Local.Warm.P50, r.Remote.Suspended.P50-r.Local.Suspended.P50, r.Remote.Stopped.P50-r.Local.Stopped.P50
	fmt.Fprintf(w, "\nAt the median, the far edge adds %.2f ms to a running machine's request.\n", hop)
	fmt.Fprintf(w, "It adds %.2f ms (%.2fx that) to a wake from suspended, and %.2f ms (%.2fx) from stopped.\n", suspended, suspended/hop, stopped, stopped/hop)
}
