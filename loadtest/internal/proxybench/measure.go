package proxybench

import (
	"context"
	"fmt"

	"rouse/internal/lab/report"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/loadgen"
)

// proxy is what a case measures: one process, or a chain of two, in front of the example app.
// In a list of proxies, the first is Rouse, and the others are compared with it.
type proxy struct {
	// key begins the keys of the proxy's figures, and name their labels.
	key, name string
	edge      loadgen.Edge
	pids      []int
	app       loadgen.App
	// loop is the load under which the proxy's throughput is measured.
	loop loadgen.ClosedLoop
}

// cpuSecondsDuring returns the user and system time that the proxy's processes use while act runs.
func (p *proxy) cpuSecondsDuring(act func() error) (float64, error) {
	before, err := p.cpuSeconds()
	if err != nil {
		return 0, err
	}
	if err := act(); err != nil {
		return 0, err
	}
	after, err := p.cpuSeconds()
	return after - before, err
}

func (p *proxy) cpuSeconds() (seconds float64, err error) {
	for _, pid := range p.pids {
		used, err := cpu.Used(pid)
		if err != nil {
			return 0, err
		}
		seconds += used.Seconds()
	}
	return seconds, nil
}

// measureInTurn returns the results by proxy, and then by round. Each round begins with the next
// proxy, so that none gains from its place in the order.
func measureInTurn(rounds int, proxies []*proxy, measure func(*proxy) (float64, error)) ([][]float64, error) {
	results := make([][]float64, len(proxies))
	for round := range rounds {
		for turn := range proxies {
			i := (turn + round) % len(proxies)
			result, err := measure(proxies[i])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", proxies[i].name, err)
			}
			results[i] = append(results[i], result)
		}
	}
	return results, nil
}

// addResults adds a figure for each proxy's results. For each proxy but the first, it also adds
// the ratio of the first proxy's result to that proxy's, taken round by round.
func addResults(r *report.Report, proxies []*proxy, results [][]float64, keySuffix, label string, unit report.Unit) {
	for i, p := range proxies {
		r.AddRounds(p.key+keySuffix, p.name+": "+label, results[i], unit)
		if i == 0 {
			continue
		}
		var ratios []float64
		for round, result := range results[i] {
			ratios = append(ratios, results[0][round]/result)
		}
		r.AddRounds(p.key+keySuffix+"_ratio", "  "+proxies[0].name+", as a multiple of that", ratios, report.Times)
	}
}

// compareThroughput reports the requests that each proxy serves per second of its CPU time, under its closed loop.
func (t *testbed) compareThroughput(ctx context.Context, proxies []*proxy, labelSuffix string) error {
	for _, p := range proxies { // a warm-up
		if _, err := p.loop(ctx, p.edge, p.app, t.Connections, t.Duration/4); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	results, err := measureInTurn(t.Rounds, proxies, func(p *proxy) (float64, error) {
		var requests int
		seconds, err := p.cpuSecondsDuring(func() (err error) {
			requests, err = p.loop(ctx, p.edge, p.app, t.Connections, t.Duration)
			return err
		})
		return float64(requests) / seconds, err
	})
	if err != nil {
		return err
	}
	addResults(t.Report, proxies, results, "", "requests per CPU-second"+labelSuffix, report.Count)
	return nil
}

// compareThroughputUnder gives every proxy the same loop, and reports under the case's name.
func (t *testbed) compareThroughputUnder(ctx context.Context, loop loadgen.ClosedLoop, proxies []*proxy, labelSuffix string) error {
	t.prefixKeys(proxies)
	for _, p := range proxies {
		p.loop = loop
	}
	return t.compareThroughput(ctx, proxies, labelSuffix)
}
