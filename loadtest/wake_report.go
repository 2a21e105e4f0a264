package loadtest

import (
	"fmt"
	"io"
)

type wakeReport struct {
	Scenario   string     `json:"scenario"`
	Rounds     int        `json:"rounds"`
	DirectExec latencies  `json:"direct_exec"`
	Stopped    latencies  `json:"stopped"`
	Warm       latencies  `json:"warm"`
	Suspended  latencies  `json:"suspended"`
	Commit     float64    `json:"mean_commit_ms"`
	SlowBoots  []slowBoot `json:"slow_boots"`
}

type slowBoot struct {
	Boot      float64 `json:"boot_ms"`
	WorstLate float64 `json:"worst_late_ms"`
}

func (r *wakeReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "wake: %d rounds, from a new connection to the whole answer\n\n", r.Rounds)
	writeLatencies(w, "FIRST REQUEST", []namedLatencies{
		{"direct exec, no proxy", r.DirectExec}, {"to a stopped machine", r.Stopped},
		{"to a running machine", r.Warm}, {"to a suspended machine", r.Suspended},
	})
	fmt.Fprintf(w, "\nAt the median, stopped is %+.2f ms on a direct exec, and suspended %+.2f ms on running.\n",
		r.Stopped.P50-r.DirectExec.P50, r.Suspended.P50-r.Warm.P50)
	fmt.Fprintf(w, "A durable commit, which no wake waits for, took %.2f ms on average.\n", r.Commit)
	for _, slow := range r.SlowBoots {
		fmt.Fprintf(w, "After a boot of %.0f ms, the request reached the app at most %.1f ms after it listened.\n", slow.Boot, slow.WorstLate)
	}
}
