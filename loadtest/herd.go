package loadtest

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/report"
)

var herd = Scenario{
	Name: "herd", Summary: "Hold many requests at once on one sleeping app", Remote: true, AnyDriver: true,
	Defaults: Options{Requests: 10_000, Boot: 4 * time.Second, Posts: 10, Timeout: time.Minute}, run: runHerd,
}

// herdLimit is the app's hard_limit, which keeps the herd from overrunning its accept queue.
const herdLimit = 256

func runHerd(ctx context.Context, t *trial) error {
	t.summarize("%d requests at once, each on its own connection, to a stopped app that takes %s to boot", t.Requests, t.Boot)
	if err := t.startUsual(ctx, 1, "--max-connections", strconv.Itoa(t.Requests+herdLimit)); err != nil {
		return err
	}
	config := t.config()
	config.Services[0].Concurrency.HardLimit = herdLimit
	a, err := t.deploy(ctx, config)
	if err == nil {
		err = t.stopWithSlowBoot(ctx, a, t.Boot)
	}
	if err != nil {
		return err
	}
	tasks.Pause(ctx, time.Second)
	weighed := make(chan weight, 1)
	weighing, stop := context.WithCancel(ctx)
	defer stop()
	go t.weighHeld(weighing, a, weighed)
	<-weighed
	err = t.withTraffic(ctx, func(tr *traffic) error {
		load := tr.load(a)
		load.Requests, load.Connections = t.Requests, t.Requests
		load.Run(ctx, tr.Recorder)
		return nil
	})
	stop()
	if err != nil {
		return err
	}
	if w := <-weighed; w.held > 0 {
		t.report.Add("held", "most that were held at once", w.held, report.Count)
		t.report.Add("kb_each", "the node's memory for each, without the kernel's", w.bytes/w.held/1000, "KB")
	}
	starts, err := t.starts(ctx, a.Name, a.machine.ID)
	t.report.Add("starts", "starts of the machine", float64(starts), report.Count)
	return err
}

// weight is some held requests, and by how much the node's resident memory had grown with them.
type weight struct{ held, bytes float64 }

const residentBytes = "process_resident_memory_bytes"

// weighHeld sends once when it has the node's memory at rest, and the heaviest moment when ctx
// ends. It finds nothing if the node that it asks is not the app's host.
func (t *trial) weighHeld(ctx context.Context, a app, to chan<- weight) {
	var most weight
	rest, err := t.Client.Metrics(ctx)
	for to <- most; err == nil && tasks.Pause(ctx, 100*time.Millisecond); {
		now, _ := t.Client.Metrics(ctx)
		if held := now[fmt.Sprintf("rouse_gate_held_requests{app=%q}", a.Name)]; held >= most.held {
			most = weight{held, now[residentBytes] - rest[residentBytes]}
		}
	}
	to <- most
}
