package loadtest

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"rouse/loadtest/internal/generator"
)

type wakeReport struct {
	Scenario   string     `json:"scenario"`
	Rounds     int        `json:"rounds"`
	DirectExec wakeRow    `json:"direct_exec"`
	Stopped    wakeRow    `json:"stopped"`
	Warm       wakeRow    `json:"warm"`
	Suspended  wakeRow    `json:"suspended"`
	Commit     float64    `json:"mean_commit_ms"`
	SlowBoots  []slowBoot `json:"slow_boots"`
}

type slowBoot struct {
	Boot      float64 `json:"boot_ms"`
	WorstLate float64 `json:"worst_late_ms"`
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
	for _, slow := range r.SlowBoots {
		fmt.Fprintf(w, "After a boot of %.0f ms, the request reached the app at most %.1f ms after it listened.\n", slow.Boot, slow.WorstLate)
	}
}
