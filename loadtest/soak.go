package loadtest

import (
	"context"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/report"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/server"
)

// soakScenario looks for leaks. It keeps up the traffic of the scenario churn, with deploys, and
// measures how much the nodes' memory, descriptors, goroutines and files grow.
var soakScenario = Scenario{
	Name:      "soak",
	Summary:   "Keep up churn and deploys for long, and see whether the nodes grow",
	Defaults:  withOpenLoop(200, Options{Duration: 10 * time.Minute, Apps: 50, Idle: time.Second, Hosts: 2}),
	Remote:    true,
	AnyDriver: true,
	run:       runSoak,
}

const (
	soakReadings      = 40
	readingsPerDeploy = 4
)

// No node exports these two as metrics. They are read from the disk, so only local nodes have them.
const (
	outputBytes = "output"
	diskBytes   = "disk"
)

// gauge is a number in which a leak would show. The report has the metric times scale.
type gauge struct {
	key, metric, label string
	scale              float64
	unit               report.Unit
}

var gauges = []gauge{
	{"memory", harness.ResidentBytes, "resident memory", 1e-6, "MB"},
	{"descriptors", "process_open_fds", "open descriptors", 1, report.Count},
	{"goroutines", "go_goroutines", "goroutines", 1, report.Count},
	{"log", "rouse_host_log_bytes", "size of the hosts' machines.db", 1e-6, "MB"},
	{"output", outputBytes, "what machines printed, which is kept up to a cap,", 1e-6, "MB"},
	{"disk", diskBytes, "size of the nodes' other files", 1e-6, "MB"},
}

// reading has the value of each metric at one time.
type reading map[string]float64

func runSoak(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d requests a second to %d apps that sleep after %s, with %d deploys, for %s",
		o.Rate, o.Apps, o.Idle, soakReadings/readingsPerDeploy, o.Duration)
	apps, err := startSleepingApps(ctx, h, o)
	if err != nil {
		return err
	}
	var readings []reading
	err = h.WithTraffic(ctx, func(traffic *harness.Traffic) error {
		return traffic.During(ctx, traffic.ZipfLoad(apps), func() (err error) {
			readings, err = readAndDeploy(ctx, h, traffic, apps)
			return err
		})
	})
	if err != nil {
		return err
	}
	for _, g := range gauges {
		fromDisk := g.metric == outputBytes || g.metric == diskBytes
		if !fromDisk || !h.IsRemote() {
			g.addFigures(h.Report, readings)
		}
	}
	return nil
}

// readAndDeploy takes readings on a fixed schedule, and deploys an app after some of them. A
// reading that a deploy has delayed does not move the later ones, as it would under a rate limiter.
func readAndDeploy(ctx context.Context, h *harness.Harness, traffic *harness.Traffic, apps []harness.App) ([]reading, error) {
	var readings []reading
	began := time.Now()
	for i := range soakReadings {
		due := began.Add(h.Duration / soakReadings * time.Duration(i+1))
		if !tasks.Pause(ctx, time.Until(due)) {
			return nil, ctx.Err()
		}
		latest, err := readGauges(ctx, h)
		if err != nil {
			return nil, err
		}
		readings = append(readings, latest)
		if i%readingsPerDeploy != 0 {
			continue
		}
		deploys := i / readingsPerDeploy
		traffic.Markf("deploy %d begins", deploys+1)
		if err := h.Redeploy(ctx, apps[deploys%len(apps)], deploys+1); err != nil {
			return nil, err
		}
	}
	return readings, nil
}

// readGauges returns the sum over the local nodes. Of a remote cluster, it reads only the node whose API it has.
func readGauges(ctx context.Context, h *harness.Harness) (reading, error) {
	if h.IsRemote() {
		return h.Client.Metrics(ctx)
	}
	sum := reading{}
	for _, n := range h.Cluster.Nodes {
		metrics, err := n.Client.Metrics(ctx)
		if err != nil {
			return nil, err
		}
		output, others := server.Server{Dir: n.StateDir()}.DiskUsage()
		metrics[outputBytes] = float64(output)
		metrics[diskBytes] = float64(others)
		for _, g := range gauges {
			sum[g.metric] += metrics[g.metric]
		}
	}
	return sum, nil
}

// addFigures compares the last quarter of the readings with the second. The first quarter is a warm-up.
func (g gauge) addFigures(r *report.Report, readings []reading) {
	var values []float64
	for _, metrics := range readings {
		values = append(values, g.scale*metrics[g.metric])
	}
	early := values[len(values)/4 : len(values)/2]
	late := values[len(values)*3/4:]
	base := max(report.Median(early), g.scale) // never 0
	r.AddRounds(g.key, g.label+" in the last quarter", late, g.unit)
	r.Add(g.key+"_growth", "  its growth since the second quarter", 100*(report.Median(late)/base-1), report.Percent)
}
