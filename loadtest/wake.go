package loadtest

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"rouse/internal/api"
	"rouse/internal/client"
	"rouse/internal/example"
	"rouse/internal/localnode"
	"rouse/internal/visitor"
)

const (
	// quiet comes before every sample, so that all begin on an idle server.
	quiet          = 100 * time.Millisecond
	slowBootRounds = 5
)

// Wake measures the first request to a stopped and to a suspended machine, each
// beside its floor: running the same program directly, and a warm request.
func Wake(ctx context.Context, opts Options) (Report, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	report := &wakeReport{Scenario: "wake", Rounds: opts.Rounds}
	err := withBench(ctx, func(start func() error) error { return start() }, func(b *bench) error {
		edge := b.node.HTTP
		if err := sampleInTurn(opts, []sampler{
			{&report.DirectExec, func() (time.Duration, error) { return b.execDirectly(ctx) }},
			{&report.Stopped, func() (time.Duration, error) { return b.wakeAfter(ctx, edge, client.Stop, "desc=stopped") }},
			{&report.Warm, func() (time.Duration, error) { return request(ctx, edge, "") }},
			{&report.Suspended, func() (time.Duration, error) { return b.wakeAfter(ctx, edge, client.Suspend, "desc=suspended") }},
		}); err != nil {
			return err
		}
		for _, boot := range []time.Duration{50 * time.Millisecond, 300 * time.Millisecond, 1100 * time.Millisecond} {
			late, err := b.worstLateness(ctx, boot, min(opts.Rounds, slowBootRounds))
			if err != nil {
				return err
			}
			report.SlowBoots = append(report.SlowBoots, slowBoot{milliseconds(boot.Microseconds()), milliseconds(late.Microseconds())})
		}
		metrics, err := b.node.Client.Metrics(ctx)
		report.Commit = 1000 * metrics["rouse_host_commit_seconds_sum"] / metrics["rouse_host_commit_seconds_count"]
		return err
	})
	return report, err
}

func (b *bench) wakeAfter(ctx context.Context, edge string, sleep client.Action, timing string) (time.Duration, error) {
	if err := b.node.Client.Act(ctx, appName, b.machine, sleep); err != nil {
		return 0, err
	}
	return request(ctx, edge, timing)
}

// request times one request on a new connection, and checks that the proxy
// reports the kind of wake that is being measured.
func request(ctx context.Context, edge, timing string) (time.Duration, error) {
	time.Sleep(quiet)
	answer, err := ping(ctx, edge)
	if err == nil && (!strings.HasSuffix(answer.Timing, timing) || timing == "" && answer.Timing != "") {
		err = fmt.Errorf("Server-Timing was %q, and should have ended in %q", answer.Timing, timing)
	}
	return answer.Took, err
}

func ping(ctx context.Context, addr string) (visitor.Answer, error) {
	answer, err := visitor.Get(ctx, addr, appHost, example.PingPath)
	if err == nil && answer.Body != example.Pong {
		err = fmt.Errorf("the answer was %.200q", answer.Body)
	}
	return answer, err
}

// worstLateness makes the app slow to boot, and returns the longest time from
// its listening to the arrival of the request that woke it.
func (b *bench) worstLateness(ctx context.Context, boot time.Duration, rounds int) (worst time.Duration, err error) {
	m, err := b.node.Client.Machine(ctx, appName, b.machine)
	if err != nil {
		return 0, err
	}
	m.Config.Env[example.BootDelay] = boot.String()
	for range rounds {
		stopped := api.MachineRequest{Config: &api.RequestConfig{Config: m.Config}, SkipLaunch: true}
		if _, err := b.node.Client.UpdateMachine(ctx, appName, b.machine, stopped); err != nil {
			return 0, err
		}
		answer, err := visitor.Get(ctx, b.node.HTTP, appHost, example.AgePath)
		if err != nil {
			return 0, err
		}
		late, err := time.ParseDuration(answer.Body)
		if err != nil {
			return 0, err
		}
		worst = max(worst, late)
	}
	return worst, nil
}

// execDirectly times the example app from its exec to its first answer. It
// learns that the app listens from its output, so no polling slows the floor.
func (b *bench) execDirectly(ctx context.Context) (time.Duration, error) {
	port, err := localnode.FreePort()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	app := exec.CommandContext(ctx, b.node.Command[0], example.Command)
	app.Env = []string{"PORT=" + port}
	output, err := app.StdoutPipe()
	if err != nil {
		return 0, err
	}
	time.Sleep(quiet)

	began := time.Now()
	if err := app.Start(); err != nil {
		return 0, err
	}
	defer func() {
		cancel()
		_ = app.Wait() // it was killed
	}()
	if _, err := output.Read(make([]byte, 1)); err != nil {
		return 0, fmt.Errorf("the example app did not listen: %w", err)
	}
	_, err = ping(ctx, "127.0.0.1:"+port)
	return time.Since(began), err
}
