package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"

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

type wakeReport struct {
	Scenario   string  `json:"scenario"`
	Rounds     int     `json:"rounds"`
	DirectExec wakeRow `json:"direct_exec"`
	Stopped    wakeRow `json:"stopped"`
	Warm       wakeRow `json:"warm"`
	Suspended  wakeRow `json:"suspended"`
	Commit     float64 `json:"mean_commit_ms"`
}

type wakeRow struct {
	P50     float64 `json:"p50_ms"`
	P90     float64 `json:"p90_ms"`
	P99     float64 `json:"p99_ms"`
	samples *hdrhistogram.Histogram
}

func (r *wakeRow) record(took time.Duration) {
	if r.samples == nil {
		r.samples = generator.NewHistogram()
	}
	_ = r.samples.RecordValue(took.Microseconds()) // timeouts keep it in range
	at := func(percentile float64) float64 { return milliseconds(r.samples.ValueAtQuantile(percentile)) }
	r.P50, r.P90, r.P99 = at(50), at(90), at(99)
}

func (r *wakeReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "wake: %d rounds, from a new connection to the whole answer\n\n", r.Rounds)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "FIRST REQUEST\tP50\tP90\tP99")
	row := func(name string, r wakeRow) {
		fmt.Fprintf(table, "%s\t%.2f ms\t%.2f ms\t%.2f ms\n", name, r.P50, r.P90, r.P99)
	}
	row("direct exec, no proxy", r.DirectExec)
	row("to a stopped machine", r.Stopped)
	row("to a running machine", r.Warm)
	row("to a suspended machine", r.Suspended)
	_ = table.Flush()
	fmt.Fprintf(w, "\nAt the median, stopped is %+.2f ms on a direct exec, and suspended %+.2f ms on running.\n",
		r.Stopped.P50-r.DirectExec.P50, r.Suspended.P50-r.Warm.P50)
	fmt.Fprintf(w, "A durable commit, which no wake waits for, took %.2f ms on average.\n", r.Commit)
}
