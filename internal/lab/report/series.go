package report

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// MaxLatency is the longest latency that a series tells apart.
const MaxLatency = time.Hour

// Series is a distribution of latencies, in milliseconds. Report.Finalize fills in its numbers.
type Series struct {
	Key   string  `json:"key"`
	Label string  `json:"label"`
	Count int64   `json:"count"`
	P50   float64 `json:"p50_ms"`
	P90   float64 `json:"p90_ms"`
	P99   float64 `json:"p99_ms"`
	P999  float64 `json:"p99.9_ms"`
	Max   float64 `json:"max_ms"`
	// Curve is pairs of a percentile and its latency, as far as the samples reach.
	Curve [][2]float64 `json:"curve"`

	samples *hdrhistogram.Histogram
}

// Record adds a sample, which is kept to three digits.
func (s *Series) Record(took time.Duration) {
	if s.samples == nil {
		s.samples = hdrhistogram.New(1, MaxLatency.Microseconds(), 3)
	}
	_ = s.samples.RecordValue(min(max(took, 0), MaxLatency).Microseconds()) // it is in range
}

// Percentile returns a percentile of the samples so far.
func (s *Series) Percentile(percentile float64) float64 {
	if s.samples == nil {
		return 0
	}
	return float64(s.samples.ValueAtQuantile(percentile)) / 1000
}

func (s *Series) finalize() {
	if s.samples == nil {
		return
	}
	s.Count = s.samples.TotalCount()
	s.P50 = s.Percentile(50)
	s.P90 = s.Percentile(90)
	s.P99 = s.Percentile(99)
	s.P999 = s.Percentile(99.9)
	s.Max = s.Percentile(100)
	s.Curve = nil
	for nines := 0.0; nines <= math.Log10(float64(s.Count)); nines += 0.1 {
		percentile := max(100-100*math.Pow(10, -nines), 1)
		s.Curve = append(s.Curve, [2]float64{math.Round(percentile*1e6) / 1e6, s.Percentile(percentile)})
	}
}

func (s *Series) percentiles() []Figure {
	return []Figure{{
		Key:   "p50",
		Value: s.P50,
	}, {Key: "p90", Value: s.P90}, {Key: "p99", Value: s.P99}, {Key: "p99.9", Value: s.P999}, {Key: "max", Value: s.Max}}
}
