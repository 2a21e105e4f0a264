package loadtest

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// spread is the median of the rounds, and their range.
type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(rounds []float64) spread {
	sorted := slices.Sorted(slices.Values(rounds))
	last := len(sorted) - 1
	return spread{(sorted[last/2] + sorted[(last+1)/2]) / 2, sorted[0], sorted[last]}
}

type warmReport struct {
	Scenario    string    `json:"scenario"`
	Rounds      int       `json:"rounds"`
	Seconds     float64   `json:"round_seconds"`
	Connections int       `json:"connections"`
	Proxies     []warmRow `json:"proxies"`
	// Ratio is of requests per CPU-second, round by round. It needs nginx.
	Ratio *spread `json:"ratio_to_nginx,omitempty"`
}

type warmRow struct {
	Name         string  `json:"name"`
	Requests     int64   `json:"requests"`
	PerSecond    spread  `json:"requests_per_second"`
	PerCPUSecond spread  `json:"requests_per_cpu_second"`
	P50          float64 `json:"p50_ms"`
	P99          float64 `json:"p99_ms"`
}

func newWarmReport(opts Options, contenders []*contender) *warmReport {
	r := &warmReport{Scenario: "warm", Rounds: opts.Rounds, Seconds: opts.Duration.Seconds(), Connections: opts.Connections}
	for _, c := range contenders {
		r.Proxies = append(r.Proxies, warmRow{
			c.name, c.latencies.TotalCount(), spreadOf(c.perSecond), spreadOf(c.perCPUSecond),
			milliseconds(c.latencies.ValueAtQuantile(50)), milliseconds(c.latencies.ValueAtQuantile(99)),
		})
	}
	if len(contenders) > 1 {
		ratios := slices.Clone(contenders[0].perCPUSecond)
		for round := range ratios {
			ratios[round] /= contenders[1].perCPUSecond[round]
		}
		r.Ratio = new(spreadOf(ratios))
	}
	return r
}

func (r *warmReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "warm: %d connections, %d rounds of %gs, every answer checked\n\n", r.Connections, r.Rounds, r.Seconds)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PROXY\tREQUESTS/CPU-SECOND\tRANGE\tCPU/REQUEST\tREQUESTS/SECOND\tP50\tP99")
	for _, p := range r.Proxies {
		fmt.Fprintf(table, "%s\t%.0f\t%.0f-%.0f\t%.1f µs\t%.0f\t%.2f ms\t%.2f ms\n", p.Name,
			p.PerCPUSecond.Median, p.PerCPUSecond.Min, p.PerCPUSecond.Max, 1e6/p.PerCPUSecond.Median, p.PerSecond.Median, p.P50, p.P99)
	}
	_ = table.Flush()
	if r.Ratio == nil {
		fmt.Fprintln(w, "\nnginx is not installed, so there is nothing to compare with.")
		return
	}
	fmt.Fprintf(w, "\nRouse serves %.2fx nginx's requests per CPU-second (rounds: %.2f-%.2f).\n", r.Ratio.Median, r.Ratio.Min, r.Ratio.Max)
}
