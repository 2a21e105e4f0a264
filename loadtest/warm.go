package loadtest

import (
	"context"
	"time"
)

var warm = Scenario{
	Name: "warm", Summary: "Send steady traffic to an app that is awake", Remote: true, AnyDriver: true,
	Defaults: steady(2000, Options{Duration: 10 * time.Second, Hosts: 1}), run: runWarm,
}

func runWarm(ctx context.Context, t *trial) error {
	t.summarize("%d requests a second to one running app, for %s", t.Rate, t.Duration)
	if err := t.startUsual(ctx, t.Hosts); err != nil {
		return err
	}
	a, err := t.deploy(ctx, t.config())
	if err != nil {
		return err
	}
	return t.withTraffic(ctx, func(tr *traffic) error {
		tr.load(a).Run(ctx, tr.Recorder)
		return nil
	})
}
