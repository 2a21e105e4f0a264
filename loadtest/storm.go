package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"rouse/internal/localnode"
	"rouse/internal/netns"
)

type stormReport struct {
	Scenario string  `json:"scenario"`
	Seconds  float64 `json:"seconds"`
	Loss     int     `json:"loss_percent"`
	Dropped  int     `json:"packets_dropped"`
	Spinners int     `json:"spinners"`
	// FalseFailovers counts the standby's starts, and Suspicions the times that the
	// edge missed a host's heartbeats.
	FalseFailovers int `json:"false_failovers"`
	Suspicions     int `json:"suspicions"`
	tally
}

// Storm keeps an app with a standby under steady load while every core is busy and
// packets between the nodes are lost. No host dies, so the standby must never start.
// The caller has to be in a network namespace of its own, through netns.Confine.
func Storm(ctx context.Context, opts Options) (Report, error) {
	if opts.LossPercent < 0 || opts.LossPercent > 50 {
		return nil, fmt.Errorf("the loss is 0 to 50 percent, not %d", opts.LossPercent)
	}
	if err := errors.Join(opts.validate(), netns.Open()); err != nil {
		return nil, err
	}
	report := &stormReport{Scenario: "storm", Seconds: opts.Duration.Seconds(), Loss: opts.LossPercent, Spinners: 2 * runtime.NumCPU()}
	return report, withCluster(ctx, false, edgeAndTwoHosts, func(c *localnode.Cluster) error {
		_, standby, err := deployPair(ctx, c, appName)
		if err != nil {
			return err
		}
		if err := report.weather(ctx, c, opts); err != nil {
			return err
		}
		events, err := c.Nodes[0].Client.Events(ctx, appName, standby.ID)
		for _, event := range events {
			if event.Type == "start" {
				report.FalseFailovers++
			}
		}
		report.Suspicions = strings.Count(c.Nodes[0].Log(), "missed its heartbeats")
		return errors.Join(err, report.countTwice(recordPath(c)))
	})
}

func (r *stormReport) weather(ctx context.Context, c *localnode.Cluster, opts Options) (err error) {
	// Nodes have addresses of their own. Visitors and apps use 127.0.0.1.
	if err := netns.Drop(fmt.Sprintf("ip saddr != 127.0.0.1 ip daddr != 127.0.0.1 numgen random mod 100 < %d", r.Loss)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, netns.Drop()) }()
	storm, calm := context.WithTimeout(ctx, opts.Duration)
	defer calm()
	for range r.Spinners {
		// It also ends by itself if this process is killed.
		spinner := exec.CommandContext(storm, "sh", "-c", "while kill -0 $PPID; do :; done")
		if err := spinner.Start(); err != nil {
			return err
		}
		defer func() { calm(); _ = spinner.Wait() }()
	}
	fmt.Fprintf(opts.Progress, "the storm lasts until %s\n", time.Now().Add(opts.Duration).Format(time.TimeOnly))
	load := startSteady(ctx, c.Nodes[0].HTTP, appName, &r.tally)
	<-storm.Done()
	load.stop()
	r.Dropped, err = netns.Dropped()
	return errors.Join(err, ctx.Err())
}

func (r *stormReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "storm: %.0f s with %d%% of the nodes' packets lost (%d), and %d busy loops\n\n", r.Seconds, r.Loss, r.Dropped, r.Spinners)
	fmt.Fprintf(w, "The standby started %d times. The edge suspected the host %d times.\n", r.FalseFailovers, r.Suspicions)
	r.writeText(w)
}
