// Package neighbours measures what an abuser costs a quiet app on the same node.
//
// Each course has one abuser and a new cluster, so that no abuser inherits another's damage. The
// quiet app runs on the abused node, and a copy of it, the control, on another node. Requests to the
// two take turns, so whatever slows the whole server slows both, and their ratio is the node's own doing.
package neighbours

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/loadtest/internal/abuse"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/server"
)

// shedMetric counts what a node has refused or cut off to protect others.
const shedMetric = "rouse_shed_total"

// Run adds the figures of the named courses to the harness's report. The names must have passed Validate.
func Run(ctx context.Context, h *harness.Harness, names []string) error {
	h.Summarizef("a quiet app beside each of %d abusers for %s, against the same app on another node", len(names), h.Duration)
	var sum totals
	for _, c := range courses {
		if !slices.Contains(names, c.name) {
			continue
		}
		h.Progressf("%s: %s", c.name, c.label)
		if err := c.run(ctx, h, &sum); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	sum.addTo(h.Report)
	return nil
}

func (c course) run(ctx context.Context, parent *harness.Harness, sum *totals) (err error) {
	h, err := harness.Open(parent.Config, parent.Report)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	t, err := newTestbed(ctx, h, c)
	if err != nil {
		return err
	}
	before, err := t.readUsage(ctx)
	if err != nil {
		return err
	}
	ways := t.ways()
	tally, err := t.measure(ctx, ways)
	if err != nil {
		return err
	}
	after, err := t.readUsage(ctx)
	if err != nil {
		return err
	}
	c.addWays(h.Report, ways, sum)
	c.addAbuser(h.Report, tally, before, after)
	return nil
}

// measure runs the abuser until the last request to the quiet app and the control has ended.
func (t *testbed) measure(ctx context.Context, ways []*way) (abuse.Tally, error) {
	plan := t.newSchedule()
	abuseCtx, stopAbuse := context.WithCancel(ctx)
	defer stopAbuse()
	var tally abuse.Tally
	var err error
	var abusing sync.WaitGroup
	abusing.Go(func() {
		tasks.Pause(abuseCtx, time.Until(plan.abuse))
		tally, err = t.course.abuser.Run(abuseCtx, t.target, plan.end.Sub(plan.abuse)+t.Timeout)
	})
	plan.send(ctx, ways)
	stopAbuse()
	abusing.Wait()
	return tally, errors.Join(err, ctx.Err())
}

// usage is the abused node's counters at one moment.
type usage struct {
	// shed has shedMetric by its label "what". It is empty until the node has shed something.
	shed      map[string]float64
	diskBytes int64
}

func (t *testbed) readUsage(ctx context.Context) (usage, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var metrics map[string]float64
	err := harness.Retry(ctx, func() (err error) { // the API may still be refusing calls after a flood
		metrics, err = t.abused.Client.Metrics(ctx)
		return err
	})
	_, diskBytes := server.Server{Dir: t.abused.StateDir()}.DiskUsage()
	return usage{shed: shedByKind(metrics), diskBytes: diskBytes}, err
}

func shedByKind(metrics map[string]float64) map[string]float64 {
	shed := map[string]float64{}
	for name, value := range metrics {
		if labels, found := strings.CutPrefix(name, shedMetric+"{"); found {
			_, rest, _ := strings.Cut(labels, `what="`)
			what, _, _ := strings.Cut(rest, `"`)
			shed[what] += value
		}
	}
	return shed
}
