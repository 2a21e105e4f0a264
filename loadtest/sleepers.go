package loadtest

import (
	"context"
	"errors"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/loadgen"
)

var sleepers = Scenario{
	Name: "sleepers", Summary: "Weigh many stopped machines on one host, and restart it",
	Defaults: Options{Apps: 10_000, Duration: 20 * time.Second}, run: runSleepers,
}

func runSleepers(ctx context.Context, t *trial) error {
	t.summarize("%d apps, each with one stopped machine, on one node", t.Apps)
	if err := t.startUsual(ctx, 1); err != nil {
		return err
	}
	tasks.Pause(ctx, t.Duration/4)
	empty, err := t.Client.Metrics(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	apps, err := t.createApps(ctx, t.Apps, func(_ int, config *machine.Config) { config.Services[0].Autostop = machine.AutostopStop })
	if err != nil {
		return err
	}
	t.report.Add("created", "apps created, with their machines", float64(t.Apps)/time.Since(began).Seconds(), "/s")
	last := apps[len(apps)-1]
	if err := errors.Join(t.act(ctx, apps[0], client.Stop), t.node().Stop()); err != nil {
		return err
	}

	began = time.Now()
	if err := t.node().Start(); err != nil {
		return err
	} else if err := loadgen.Once(ctx, loadgen.Edge{Addr: t.node().HTTP}, last.App).Err(); err != nil {
		return err
	}
	t.report.Add("restart", "from the node's start until one of them has answered", time.Since(began).Seconds()*1000, report.Millis)
	if err := errors.Join(t.start(ctx), t.act(ctx, last, client.Stop)); err != nil {
		return err
	}
	return t.weighAtRest(ctx, empty)
}

func (t *trial) weighAtRest(ctx context.Context, empty map[string]float64) error {
	t.sayf("resting for %s", t.Duration*3/2)
	tasks.Pause(ctx, t.Duration/2)
	before, beforeErr := cpu.Used(t.node().PID())
	tasks.Pause(ctx, t.Duration)
	after, afterErr := cpu.Used(t.node().PID())
	full, err := t.Client.Metrics(ctx)
	t.report.Add("cpu", "the node's share of a core, at rest", 100*(after-before).Seconds()/t.Duration.Seconds(), report.Percent)
	t.report.Add("kb_each", "resident memory for each, over an empty node", (full[residentBytes]-empty[residentBytes])/float64(t.Apps)/1000, "KB")
	return errors.Join(beforeErr, afterErr, err)
}
