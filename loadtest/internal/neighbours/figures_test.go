package neighbours

import (
	"testing"
	"time"

	"rouse/internal/lab/report"
	. "rouse/internal/lab/testenv"
	"rouse/loadtest/internal/loadgen"
)

func visitorWith(result loadgen.Result) *visitor {
	v := &visitor{problems: map[string]int{}}
	v.record(result, true)
	return v
}

func TestASlowMedianAndALostRequestAreEachCounted(t *testing.T) {
	for name, c := range map[string]struct {
		quiet        loadgen.Result
		slowed, lost float64
	}{
		"three times as slow": {loadgen.Result{Took: 300 * time.Microsecond}, 0, 0},
		"slower":              {loadgen.Result{Took: 310 * time.Microsecond}, 1, 0},
		"cut off at once":     {loadgen.Result{Took: time.Microsecond, Outcome: loadgen.Lost}, 0, 1},
	} {
		w := &way{key: "new", quiet: visitorWith(c.quiet), control: visitorWith(loadgen.Result{Took: 100 * time.Microsecond})}
		var r report.Report
		var sum totals
		course{name: "flood"}.addWays(&r, []*way{w}, &sum)
		sum.addTo(&r)
		Equal(t, name+": slowed", r.Value("slowed"), c.slowed)
		Equal(t, name+": lost", r.Value("lost"), c.lost)
		Equal(t, name+": the course's own count", r.Value("flood_bad"), c.lost)
	}
}

func TestWhatWasShedIsSummedOverApps(t *testing.T) {
	metrics := map[string]float64{
		shedMetric + `{app="a",what="stream"}`: 2,
		shedMetric + `{app="b",what="stream"}`: 3,
		shedMetric + `{what="connection"}`:     7,
		`other_total{what="stream"}`:           100,
	}
	Same(t, "what was shed", shedByKind(metrics), map[string]float64{"stream": 5, "connection": 7})
}
