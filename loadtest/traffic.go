package loadtest

import (
	"bufio"
	"context"
	"os"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

const (
	postBytes = 1000
	// lastLinesWait is for the end of the apps' output to come from their hosts.
	lastLinesWait = time.Second
)

// steady are the defaults of a scenario with an open loop.
func steady(rate int, more Options) Options {
	more.Rate = rate
	more.Posts = 10
	more.Connections = 4000
	more.Timeout = time.Minute
	return more
}

// traffic records loads into the trial's report, and shows their progress.
type traffic struct {
	*loadgen.Recorder
	trial    *trial
	watching context.Context
	end      context.CancelFunc
	watchers sync.WaitGroup
}

// withTraffic completes the report once run has returned.
func (t *trial) withTraffic(ctx context.Context, run func(*traffic) error) error {
	tr := &traffic{Recorder: loadgen.NewRecorder(t.report), trial: t}
	tr.watching, tr.end = context.WithCancel(ctx)
	tr.watchers.Go(func() {
		for began := time.Now(); tasks.Pause(tr.watching, min(max(time.Since(began)/10, time.Second), time.Minute)); {
			tr.ShowProgress(t.Progress)
		}
	})
	err := run(tr)
	if !t.sharesFiles() {
		tasks.Pause(ctx, lastLinesWait)
	}
	tr.end()
	tr.watchers.Wait()
	if record, missing := os.Open(t.recordPath()); missing == nil { // Finish warns of POSTs that have no line
		for lines := bufio.NewScanner(record); lines.Scan(); {
			tr.CountDelivery(lines.Text())
		}
		record.Close()
	}
	tr.Finish()
	return err
}

// load returns the trial's load for its Duration, on the first of some apps.
func (tr *traffic) load(apps ...app) loadgen.Load {
	t := tr.trial
	for _, a := range apps {
		if !t.sharesFiles() && t.Posts > 0 {
			tr.watchers.Go(func() { // Finish warns if it breaks off
				_ = t.Client.Logs(tr.watching, a.Name, client.LogQuery{Lines: 10_000, Follow: true}, func(line machine.LogLine) { tr.CountDelivery(line.Text) })
			})
		}
	}
	return loadgen.Load{
		Edges: t.edges, Choose: func(int) loadgen.App { return apps[0].App }, Requests: max(int(float64(t.Rate)*t.Duration.Seconds()), 1), Rate: float64(t.Rate),
		Connections: t.Connections, Timeout: t.Timeout, PostPercent: t.Posts, BodyBytes: postBytes,
	}
}

// during keeps a load on for as long as act takes.
func (tr *traffic) during(ctx context.Context, load loadgen.Load, act func() error) error {
	stop := make(chan struct{})
	load.Stop = stop
	load.Requests = maxRequests
	var sending sync.WaitGroup
	sending.Go(func() { load.Run(ctx, tr.Recorder) })
	defer sending.Wait()
	defer close(stop)
	return act()
}
