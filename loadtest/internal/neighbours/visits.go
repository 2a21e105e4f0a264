package neighbours

import (
	"context"
	"sync"
	"time"

	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

const (
	// leadIn is how long kept-alive connections are in use before the abuser comes.
	leadIn = 200 * time.Millisecond
	// buildUp is how long the abuser has the node to itself and those connections. A node needs
	// over a second to tell a trickle from an upload, so a course with wakes has twice as long.
	buildUp = time.Second
	// maxInFlight caps the requests in flight of each visitor.
	maxInFlight = 1000
)

// way is one way to reach an app, by which the quiet app and the control are compared.
type way struct {
	key, label            string
	newConnections, http2 bool
	// early is set if the visitors are there before the abuser.
	early          bool
	quiet, control *visitor
}

// visitor sends an open loop of GETs to one app through one edge.
type visitor struct {
	edge loadgen.Edge
	app  loadgen.App

	mu sync.Mutex // guards the rest while the load runs
	// latency has only the requests that were due once the abuser had built up. The counts have all.
	latency  report.Series
	outcomes [loadgen.Corrupted + 1]int
	problems map[string]int
	wakes    int
}

func newVisitor(through *localnode.Node, app harness.App) *visitor {
	return &visitor{edge: loadgen.Edge{Addr: through.HTTP}, app: app.App, problems: map[string]int{}}
}

func (t *testbed) ways() []*way {
	ways := []*way{
		{key: "kept", label: "kept alive", early: !t.course.wakes},
		{key: "new", label: "new connections", newConnections: true},
	}
	if t.course.crowded { // where a stream needs a place of its own, beside its connection's
		ways = append(ways, &way{key: "h2", label: "in HTTP/2", http2: true})
	}
	for _, w := range ways {
		w.quiet = newVisitor(t.abused, t.quiet)
		w.control = newVisitor(t.spared, t.control)
	}
	if t.secondEdge == nil {
		return ways
	}
	return append(ways, &way{
		key:     "edge",
		label:   "through a second edge",
		quiet:   newVisitor(t.secondEdge, t.quiet),
		control: newVisitor(t.secondEdge, t.control),
	})
}

// schedule is the times of one course.
type schedule struct {
	// The abuser comes at abuse, and requests are timed from window to end.
	abuse, window, end time.Time
	// period is the time between one visitor's requests.
	period, timeout time.Duration
}

func (t *testbed) newSchedule() schedule {
	s := schedule{abuse: time.Now().Add(leadIn), period: time.Second / time.Duration(t.Rate), timeout: t.Timeout}
	s.window = s.abuse.Add(buildUp)
	s.end = s.window.Add(t.Duration)
	if t.course.wakes {
		// An app has to fall asleep between requests, so there are few, and the window is longer.
		s.period = time.Second
		s.window = s.abuse.Add(2 * buildUp)
		s.end = s.window.Add(2 * t.Duration)
	}
	return s
}

// send returns when every request has ended. The visitors take turns, evenly spaced within each period.
func (s schedule) send(ctx context.Context, ways []*way) {
	turn := s.period / time.Duration(2*len(ways))
	var sending sync.WaitGroup
	for i, w := range ways {
		for j, v := range []*visitor{w.quiet, w.control} {
			load := s.loadOf(w, v, time.Duration(2*i+j)*turn)
			// The visitor keeps its own counts, so the recorder's report is not used.
			sending.Go(func() { load.Run(ctx, loadgen.NewRecorder(&report.Report{})) })
		}
	}
	sending.Wait()
}

func (s schedule) loadOf(w *way, v *visitor, offset time.Duration) loadgen.Load {
	earlyRequests := 0
	if w.early {
		earlyRequests = int((leadIn + buildUp) / s.period)
	}
	return loadgen.Load{
		Edges:          []loadgen.Edge{v.edge},
		Choose:         func(int) loadgen.App { return v.app },
		Begin:          s.window.Add(offset - time.Duration(earlyRequests)*s.period),
		Requests:       earlyRequests + max(int(s.end.Sub(s.window)/s.period), 1),
		Rate:           1 / s.period.Seconds(),
		NewConnections: w.newConnections,
		HTTP2:          w.http2,
		Connections:    maxInFlight,
		Timeout:        s.timeout,
		OnResult: func(due time.Time, result loadgen.Result) {
			// The margin keeps a rounded time from moving the window's first request out of it.
			v.record(result, due.After(s.window.Add(-time.Microsecond)))
		},
	}
}

func (v *visitor) record(result loadgen.Result, timed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.outcomes[result.Outcome]++
	if result.Outcome != loadgen.Good {
		v.problems[result.Problem]++
	}
	if result.WaitedFor != "" {
		v.wakes++
	}
	if timed {
		v.latency.Record(result.Took)
	}
}
