package loadtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/api"
	"rouse/internal/client"
	"rouse/internal/example"
	"rouse/internal/localnode"
	"rouse/internal/visitor"
	"rouse/loadtest/internal/generator"
)

const (
	// quiet comes before every sample, so that all begin on an idle server.
	quiet = 100 * time.Millisecond
	// floorPoll is shorter than the host's own pause between readiness probes.
	floorPoll = 50 * time.Microsecond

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
		kinds := []struct {
			row    *wakeRow
			sample func() (time.Duration, error)
		}{
			{&report.DirectExec, func() (time.Duration, error) { return b.execDirectly(ctx) }},
			{&report.Stopped, func() (time.Duration, error) { return b.wakeAfter(ctx, client.Stop, "desc=stopped") }},
			{&report.Warm, func() (time.Duration, error) { return b.request(ctx, "") }},
			{&report.Suspended, func() (time.Duration, error) { return b.wakeAfter(ctx, client.Suspend, "desc=suspended") }},
		}
		for round := range opts.Rounds {
			if round%50 == 0 {
				fmt.Fprintf(opts.Progress, "round %d of %d\n", round+1, opts.Rounds)
			}
			for _, kind := range kinds {
				took, err := kind.sample()
				if err != nil {
					return err
				}
				kind.row.record(took)
			}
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

func (b *bench) wakeAfter(ctx context.Context, sleep client.Action, timing string) (time.Duration, error) {
	if err := b.node.Client.Act(ctx, appName, b.machine, sleep); err != nil {
		return 0, err
	}
	return b.request(ctx, timing)
}

// request times one request on a new connection, and checks that the proxy
// reports the kind of wake that is being measured.
func (b *bench) request(ctx context.Context, timing string) (time.Duration, error) {
	time.Sleep(quiet)
	answer, err := ping(ctx, b.node.HTTP)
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

// execDirectly times the example app from its exec to its first answer.
func (b *bench) execDirectly(ctx context.Context) (time.Duration, error) {
	port, err := localnode.FreePort()
	if err != nil {
		return 0, err
	}
	// Dialling from another address keeps the kernel from connecting a socket to
	// itself, as it may while nothing listens on an ephemeral port.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	addr := "127.0.0.1:" + port
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	app := exec.CommandContext(ctx, b.node.Command[0], example.Command)
	app.Env = []string{"PORT=" + port}
	time.Sleep(quiet)

	began := time.Now()
	if err := app.Start(); err != nil {
		return 0, err
	}
	defer func() {
		cancel()
		_ = app.Wait() // it was killed
	}()
	for {
		conn, err := dialer.DialContext(ctx, "tcp", addr)
		if err == nil {
			defer conn.Close()
			err = generator.Once(conn, appHost, example.PingPath, example.Pong)
			return time.Since(began), err
		}
		if ctx.Err() != nil {
			return 0, errors.Join(errors.New("the example app did not listen"), err)
		}
		pause := unix.NsecToTimeval(floorPoll.Nanoseconds()) // time.Sleep would take a millisecond
		_, _ = unix.Select(0, nil, nil, nil, &pause)
	}
}
