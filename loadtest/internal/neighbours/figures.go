package neighbours

import (
	"maps"
	"slices"

	"rouse/internal/lab/report"
	"rouse/loadtest/internal/abuse"
	"rouse/loadtest/internal/loadgen"
)

// maxRatio is the most that the quiet app's median may be, as a multiple of the control's.
const maxRatio = 3

// totals sums up the courses. The control's requests count too, since a ratio to a broken control means nothing.
type totals struct {
	requests, slowed int
	outcomes         [loadgen.Corrupted + 1]int
}

func (sum *totals) addTo(r *report.Report) {
	bad := sum.requests - sum.outcomes[loadgen.Good]
	r.Add("requests", "requests to the quiet app and the control", float64(sum.requests), report.Count)
	r.Add("errors", "share that failed, were lost or were corrupted", 100*float64(bad)/float64(sum.requests), report.Percent)
	r.Add("failed", "answered with an error", float64(sum.outcomes[loadgen.Failed]), report.Count)
	r.Add("lost", "never answered", float64(sum.outcomes[loadgen.Lost]), report.Count)
	r.Add("corrupted", "answered wrongly", float64(sum.outcomes[loadgen.Corrupted]), report.Count)
	r.Add("slowed", "medians over 3x the control's", float64(sum.slowed), report.Count)
}

func (c course) addWays(r *report.Report, ways []*way, sum *totals) {
	bad := 0
	wakes := 0
	for _, w := range ways {
		key := c.name + "_" + w.key
		label := c.name + ", " + w.label
		bad += w.quiet.addTo(r, key, label, sum)
		w.control.addTo(r, key+"_control", label+", the control", sum)
		wakes += w.quiet.wakes

		ratio := w.quiet.latency.Percentile(50) / w.control.latency.Percentile(50)
		r.Add(key+"_ratio", label+": median over the control's", ratio, report.Times)
		if ratio > maxRatio {
			sum.slowed++
			r.Warnf("%s: the median is %.1fx the control's", label, ratio)
		}
	}
	r.Add(c.name+"_bad", c.name+": the quiet app's requests that went wrong", float64(bad), report.Count)
	if c.wakes {
		r.Add(c.name+"_wakes", c.name+": its requests that woke it", float64(wakes), report.Count)
	}
}

// addTo follows the visitor's load, and returns how many of its requests went wrong.
func (v *visitor) addTo(r *report.Report, key, label string, sum *totals) (bad int) {
	v.latency.Key = key
	v.latency.Label = label
	r.Latencies = append(r.Latencies, &v.latency)
	for outcome, count := range v.outcomes {
		sum.outcomes[outcome] += count
		sum.requests += count
	}
	for _, problem := range slices.Sorted(maps.Keys(v.problems)) {
		bad += v.problems[problem]
		r.Warnf("%s: %d went wrong as: %s", label, v.problems[problem], problem)
	}
	return bad
}

func (c course) addAbuser(r *report.Report, tally abuse.Tally, before, after usage) {
	add := func(key, label string, value float64, unit report.Unit) {
		r.Add(c.name+"_"+key, c.name+": "+label, value, unit)
	}
	add("connections", "connections that the abuser opened", float64(tally.Connections), report.Count)
	add("served", "its requests that were served", float64(tally.Served), report.Count)
	add("rebuffs", "times that it was refused or cut off", float64(tally.Rebuffs), report.Count)
	if c.fillsDisk {
		add("disk", "growth of the node's files", float64(after.diskBytes-before.diskBytes)/1e6, "MB")
	}
	for _, what := range slices.Sorted(maps.Keys(after.shed)) {
		if growth := after.shed[what] - before.shed[what]; growth > 0 {
			add("shed_"+what, "shed by the node, as "+what, growth, report.Count)
		}
	}
}
