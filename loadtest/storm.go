package loadtest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"rouse/internal/lab/netns"
	"rouse/internal/lab/report"
)

// No host dies in a storm, so the standby must never start.
var storm = Scenario{
	Name: "storm", Summary: "Count false failovers under busy cores and packet loss (needs nft)",
	Defaults: steady(200, Options{Duration: 10 * time.Minute, Loss: 2}), run: runStorm, faulty: true, confined: func(Options) bool { return true },
}

func runStorm(ctx context.Context, t *trial) error {
	spinners := 2 * runtime.NumCPU()
	t.summarize("%d requests a second for %s, with %d busy loops and %d%% of the nodes' packets lost", t.Rate, t.Duration, spinners, t.Loss)
	if err := t.startUsual(ctx, 2); err != nil {
		return err
	}
	a, standby, err := t.deployPair(ctx)
	if err == nil {
		err = t.weather(ctx, a, spinners)
	}
	if err != nil {
		return err
	}
	starts, err := t.starts(ctx, a.Name, standby.ID)
	t.report.Add("false_failovers", "starts of the standby", float64(starts), report.Count)
	t.report.Add("suspicions", "times that the edge missed a host's heartbeats", float64(strings.Count(t.node().Log(), "missed its heartbeats")), report.Count)
	return err
}

func (t *trial) weather(ctx context.Context, a app, spinners int) (err error) {
	// Nodes have addresses of their own. Visitors and apps use 127.0.0.1.
	if err := netns.Drop(fmt.Sprintf("ip saddr != 127.0.0.1 ip daddr != 127.0.0.1 numgen random mod 100 < %d", t.Loss)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, netns.Drop()) }()
	raging, calm := context.WithCancel(ctx)
	defer calm()
	for range spinners {
		// It also ends by itself if this process is killed.
		spinner := exec.CommandContext(raging, "sh", "-c", "while kill -0 $PPID; do :; done")
		if err := spinner.Start(); err != nil {
			return err
		}
		defer func() { calm(); _ = spinner.Wait() }()
	}
	err = t.withTraffic(ctx, func(tr *traffic) error {
		tr.load(a).Run(ctx, tr.Recorder)
		return nil
	})
	dropped, uncounted := netns.Dropped()
	t.report.Add("dropped", "packets dropped", float64(dropped), report.Count)
	return errors.Join(err, uncounted)
}
