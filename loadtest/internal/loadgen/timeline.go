package loadgen

import (
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"rouse/internal/lab/report"
)

const (
	shortestTick = 250 * time.Millisecond
	maxTicks     = 480
)

// timeline has bounded memory, since its ticks double in length when they grow too many.
type timeline struct {
	doublings int
	ticks     []*tick
}

type tick struct {
	good, bad int
	latencies *hdrhistogram.Histogram
}

func (t *timeline) record(at, took time.Duration, good bool) {
	for at/(shortestTick<<t.doublings) >= maxTicks {
		var merged []*tick
		for pair := range slices.Chunk(t.ticks, 2) {
			merged = append(merged, pair[0])
			if len(pair) == 2 {
				pair[0].good += pair[1].good
				pair[0].bad += pair[1].bad
				pair[0].latencies.Merge(pair[1].latencies)
			}
		}
		t.ticks = merged
		t.doublings++
	}
	i := int(at / (shortestTick << t.doublings))
	for len(t.ticks) <= i {
		t.ticks = append(t.ticks, &tick{latencies: hdrhistogram.New(1, report.MaxLatency.Microseconds(), 2)})
	}
	_ = t.ticks[i].latencies.RecordValue(min(took, report.MaxLatency).Microseconds())
	if good {
		t.ticks[i].good++
	} else {
		t.ticks[i].bad++
	}
}

func (t *timeline) summary() (ticks []report.Tick) {
	for i, tick := range t.ticks {
		at := func(percentile float64) float64 { return float64(tick.latencies.ValueAtQuantile(percentile)) / 1000 }
		ticks = append(ticks, report.Tick{
			At:   float64(i) * (shortestTick << t.doublings).Seconds(),
			Good: tick.good,
			Bad:  tick.bad,
			P50:  at(50),
			P99:  at(99),
		})
	}
	return ticks
}
