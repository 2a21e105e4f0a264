// Package history keeps the last minutes of a node's request latencies, in memory, for
// the dashboard. Anything longer is for whoever scrapes the metrics.
package history

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"rouse/internal/model/machine"
)

const (
	keptFor = 15 * time.Minute
	// maxSamples shortens the history of a node with many busy apps.
	maxSamples = 20_000
)

// Latencies is safe for concurrent use. The zero value is ready.
type Latencies struct {
	mu     sync.Mutex // guards the rest
	totals map[string][machine.Buckets]uint64
	// byApp has each app's samples, and order the app of every sample. Both are oldest first.
	byApp map[string][]machine.Latencies
	order []string
}

// Follow samples histograms whose only label is an app, until ctx ends. It samples at whole
// multiples of the interval, so that the samples of several nodes can be added up.
func (l *Latencies) Follow(ctx context.Context, histograms prometheus.Collector) {
	for {
		next := time.Now().Truncate(machine.LatencyInterval).Add(machine.LatencyInterval)
		select {
		case <-time.After(time.Until(next)):
			l.take(read(histograms), next.UTC())
		case <-ctx.Done():
			return
		}
	}
}

func read(histograms prometheus.Collector) map[string][machine.Buckets]uint64 {
	metrics := make(chan prometheus.Metric, 64)
	totals := map[string][machine.Buckets]uint64{}
	go func() {
		defer close(metrics)
		histograms.Collect(metrics)
	}()
	for metric := range metrics {
		var m dto.Metric
		if metric.Write(&m) != nil {
			continue
		}
		var counts [machine.Buckets]uint64
		var below uint64
		for i, bucket := range m.GetHistogram().GetBucket() {
			counts[i] = bucket.GetCumulativeCount() - below
			below = bucket.GetCumulativeCount()
		}
		counts[machine.Buckets-1] = m.GetHistogram().GetSampleCount() - below
		totals[m.GetLabel()[0].GetValue()] = counts
	}
	return totals
}

func (l *Latencies) take(totals map[string][machine.Buckets]uint64, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byApp == nil {
		l.byApp = map[string][]machine.Latencies{}
	}
	for app, counts := range totals {
		before := l.totals[app]
		if counts == before {
			continue
		}
		added := slices.Clone(counts[:])
		for i := range added {
			if added[i] >= before[i] { // otherwise the app was deleted and created again
				added[i] -= before[i]
			}
		}
		l.byApp[app] = append(l.byApp[app], machine.Latencies{At: at, Counts: added})
		l.order = append(l.order, app)
	}
	l.totals = totals
	l.dropOldLocked(at.Add(-keptFor))
}

// dropOldLocked drops the samples from before a time, and the oldest beyond maxSamples.
func (l *Latencies) dropOldLocked(before time.Time) {
	for len(l.order) > 0 {
		app := l.order[0]
		samples := l.byApp[app]
		if len(l.order) <= maxSamples && !samples[0].At.Before(before) {
			return
		}
		l.order = l.order[1:]
		l.byApp[app] = slices.Delete(samples, 0, 1)
		if len(samples) == 1 {
			delete(l.byApp, app)
		}
	}
}

// Of returns an app's latencies, or with no name those of all, oldest first.
func (l *Latencies) Of(app string) []machine.Latencies {
	l.mu.Lock()
	defer l.mu.Unlock()
	if app != "" {
		return Merge(slices.Clone(l.byApp[app]))
	}
	return Merge(slices.Concat(slices.Collect(maps.Values(l.byApp))...))
}

// Merge sorts samples, and returns the sum for each moment.
func Merge(samples []machine.Latencies) []machine.Latencies {
	slices.SortFunc(samples, func(a, b machine.Latencies) int { return a.At.Compare(b.At) })
	merged := []machine.Latencies{}
	for _, s := range samples {
		if len(merged) == 0 || !merged[len(merged)-1].At.Equal(s.At) {
			merged = append(merged, machine.Latencies{At: s.At, Counts: make([]uint64, machine.Buckets)})
		}
		for i, count := range s.Counts[:min(len(s.Counts), machine.Buckets)] {
			merged[len(merged)-1].Counts[i] += count
		}
	}
	return merged
}
