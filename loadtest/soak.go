package loadtest

import (
	"context"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/server"
)

var soak = Scenario{
	Name: "soak", Summary: "Keep up churn and deploys for long, and see whether the nodes grow", Remote: true, AnyDriver: true,
	Defaults: steady(200, Options{Duration: 10 * time.Minute, Apps: 50, Idle: time.Second, Hosts: 2}), run: runSoak,
}

// A soak takes this many readings, and deploys before every fourth.
const readings = 40

// These are no metrics, so only the test's own nodes have them.
const outputBytes, diskBytes = "output", "disk"

// gauges are what a leak would show in.
var gauges = []struct {
	key, metric, label string
	scale              float64
	unit               report.Unit
}{
	{"memory", residentBytes, "resident memory", 1e-6, "MB"},
	{"descriptors", "process_open_fds", "open descriptors", 1, report.Count},
	{"goroutines", "go_goroutines", "goroutines", 1, report.Count},
	{"log", "rouse_host_log_bytes", "size of the hosts' machines.db", 1e-6, "MB"},
	{"output", outputBytes, "what machines printed, which is kept up to a cap,", 1e-6, "MB"},
	{"disk", diskBytes, "size of the nodes' other files", 1e-6, "MB"},
}

func runSoak(ctx context.Context, t *trial) error {
	t.summarize("%d requests a second to %d apps that sleep after %s, with %d deploys, for %s", t.Rate, t.Apps, t.Idle, readings/4, t.Duration)
	apps, err := t.startChurners(ctx)
	if err != nil {
		return err
	}
	taken := make([][]float64, len(gauges))
	err = t.withTraffic(ctx, func(tr *traffic) error {
		return tr.during(ctx, tr.zipfLoad(apps), func() (err error) {
			for i, began := 1, time.Now(); i <= readings && err == nil; i++ {
				if !tasks.Pause(ctx, time.Until(began.Add(t.Duration/readings*time.Duration(i)))) {
					return ctx.Err()
				} else if err = t.readGauges(ctx, taken); err == nil && i%4 == 1 {
					tr.Markf("deploy %d begins", i/4+1)
					err = t.redeploy(ctx, apps[i/4%len(apps)], i/4+1)
				}
			}
			return err
		})
	})
	for i := 0; i < len(gauges) && err == nil; i++ {
		g := gauges[i]
		early := taken[i][readings/4 : readings/2]
		late := taken[i][readings*3/4:]
		if t.remote() && (g.metric == outputBytes || g.metric == diskBytes) {
			continue
		}
		t.report.AddRounds(g.key, g.label+" in the last quarter", late, g.unit)
		t.report.Add(g.key+"_growth", "  its growth since the second quarter", 100*(report.Median(late)/max(report.Median(early), g.scale)-1), report.Percent)
	}
	return err
}

// readGauges adds the sum over the trial's own nodes, or the reading of the one whose API it has.
func (t *trial) readGauges(ctx context.Context, taken [][]float64) error {
	clients := []*client.Client{t.Client}
	if !t.remote() {
		for _, n := range t.cluster.Nodes[1:] {
			clients = append(clients, n.Client)
		}
	}
	for i := range taken {
		taken[i] = append(taken[i], 0)
	}
	for node, c := range clients {
		metrics, err := c.Metrics(ctx)
		if err != nil {
			return err
		}
		if !t.remote() {
			output, others := server.Server{Dir: t.cluster.Nodes[node].StateDir()}.DiskUsage()
			metrics[outputBytes] = float64(output)
			metrics[diskBytes] = float64(others)
		}
		for i, g := range gauges {
			taken[i][len(taken[i])-1] += g.scale * metrics[g.metric]
		}
	}
	return nil
}
