package loadtest

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"rouse/loadtest/internal/generator"
)

// latencies is one row of a report.
type latencies struct {
	P50     float64 `json:"p50_ms"`
	P90     float64 `json:"p90_ms"`
	P99     float64 `json:"p99_ms"`
	Max     float64 `json:"max_ms"`
	samples *hdrhistogram.Histogram
}

func (r *latencies) record(took time.Duration) {
	if r.samples == nil {
		r.samples = generator.NewHistogram()
	}
	_ = r.samples.RecordValue(min(max(took.Microseconds(), 0), r.samples.HighestTrackableValue()))
	at := func(percentile float64) float64 { return milliseconds(r.samples.ValueAtQuantile(percentile)) }
	r.P50, r.P90, r.P99, r.Max = at(50), at(90), at(99), at(100)
}

type namedLatencies struct {
	name string
	latencies
}

func writeLatencies(w io.Writer, heading string, rows []namedLatencies) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, heading+"\tP50\tP90\tP99\tMAX")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%.2f ms\t%.2f ms\t%.2f ms\t%.2f ms\n", r.name, r.P50, r.P90, r.P99, r.Max)
	}
	_ = table.Flush()
}

// sampler is one of the things that a scenario measures in turn.
type sampler struct {
	row    *latencies
	sample func() (time.Duration, error)
}

func sampleInTurn(opts Options, samplers []sampler) error {
	for round := range opts.Rounds {
		if round%50 == 0 {
			fmt.Fprintf(opts.Progress, "round %d of %d\n", round+1, opts.Rounds)
		}
		for _, s := range samplers {
			took, err := s.sample()
			if err != nil {
				return err
			}
			s.row.record(took)
		}
	}
	return nil
}
