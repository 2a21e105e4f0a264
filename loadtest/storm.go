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
	"rouse/loadtest/internal/harness"
)

// stormScenario counts false failovers. It overloads the cores and drops packets between nodes,
// but no host dies, so the app's standby should never be promoted. The standby is warm, which is the quickest to take over.
var stormScenario = Scenario{
	Name:           "storm",
	Summary:        "Count false failovers under busy cores and packet loss (needs nft)",
	Defaults:       withOpenLoop(200, Options{Duration: 10 * time.Minute, Loss: 2}),
	run:            runStorm,
	injectsFaults:  true,
	needsNamespace: always,
}

func runStorm(ctx context.Context, h *harness.Harness, o Options) error {
	busyLoops := 2 * runtime.NumCPU()
	h.Summarizef("%d requests a second for %s, with %d busy loops and %d%% of the nodes' packets lost",
		o.Rate, o.Duration, busyLoops, o.Loss)
	if err := h.StartCluster(ctx, 2); err != nil {
		return err
	}
	app, standby, err := deployWithStandby(ctx, h, true)
	if err != nil {
		return err
	}
	if err := sendLoadUnderStress(ctx, h, app, busyLoops, o.Loss); err != nil {
		return err
	}
	starts, err := h.CountStarts(ctx, app.Name, standby.ID)
	suspicions := strings.Count(h.FirstNode().Log(), "missed its heartbeats")
	promotions := 0
	for _, n := range h.Cluster.Nodes {
		promotions += strings.Count(n.Log(), "a standby is promoted")
	}
	h.Report.Add("false_failovers", "promotions of the standby", float64(promotions), report.Count)
	h.Report.Add("resumes", "times that it was resumed in case", float64(max(starts-1, 0)), report.Count)
	h.Report.Add("suspicions", "times that the edge missed a host's heartbeats", float64(suspicions), report.Count)
	return err
}

func sendLoadUnderStress(ctx context.Context, h *harness.Harness, app harness.App, busyLoops, lossPercent int) (err error) {
	// Nodes have addresses of their own. Visitors and apps use 127.0.0.1.
	const betweenNodes = "ip saddr != 127.0.0.1 ip daddr != 127.0.0.1"
	if err := netns.Drop(fmt.Sprintf("%s numgen random mod 100 < %d", betweenNodes, lossPercent)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, netns.Drop()) }()
	for range busyLoops {
		// The loop ends by itself if this process is killed.
		loop := exec.CommandContext(ctx, "sh", "-c", "while kill -0 $PPID; do :; done")
		if err := loop.Start(); err != nil {
			return err
		}
		defer func() {
			_ = loop.Process.Kill()
			_ = loop.Wait()
		}()
	}
	loadErr := h.SendLoad(ctx, app)
	dropped, countErr := netns.Dropped()
	h.Report.Add("dropped", "packets dropped", float64(dropped), report.Count)
	return errors.Join(loadErr, countErr)
}
