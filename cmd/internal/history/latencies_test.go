package history

import (
	"strconv"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

type totals = map[string][machine.Buckets]uint64

func (l *Latencies) firstCounts(app string) (counts []uint64) {
	for _, sample := range l.Of(app) {
		counts = append(counts, sample.Counts[0])
	}
	return counts
}

func TestSamplesAreKeptForEachAppUntilTheyAreOld(t *testing.T) {
	var l Latencies
	start := time.Now()
	l.take(totals{"shop": {1}, "blog": {10}}, start)
	l.take(totals{"shop": {3}, "blog": {10}}, start.Add(time.Minute))
	Same(t, "shop", l.firstCounts("shop"), []uint64{1, 2})
	Same(t, "all", l.firstCounts(""), []uint64{11, 2})

	l.take(totals{"shop": {3}, "blog": {10}}, start.Add(keptFor+time.Second))
	Same(t, "all, later", l.firstCounts(""), []uint64{2})
	Equal(t, "apps with samples", len(l.byApp), 1)
}

func TestTheOldestSamplesGiveWayAtTheCap(t *testing.T) {
	var l Latencies
	start := time.Now()
	l.take(totals{"first": {1}}, start)
	many := totals{}
	for i := range maxSamples {
		many[strconv.Itoa(i)] = [machine.Buckets]uint64{1}
	}
	l.take(many, start.Add(time.Second))
	Same(t, "all", l.firstCounts(""), []uint64{maxSamples})
}
