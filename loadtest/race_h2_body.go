package loadtest

import (
	"context"
	"fmt"
	"time"

	"rouse/internal/lab/report"
	"rouse/internal/lab/wan"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/h2client"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/memory"
)

// slowRounds caps the rounds of the courses in which one takes long and differs little from the next.
const slowRounds = 3

// direction is the way that a large body goes, with the peers' tuning for that.
type direction struct {
	name  string
	move  func(loadgen.Body, context.Context, loadgen.Edge, loadgen.App) (time.Duration, error)
	setup competitors.Setup
}

var (
	download = direction{"download", loadgen.Body.Download, competitors.Setup{Downloads: true}}
	upload   = direction{"upload", loadgen.Body.Upload, competitors.Setup{UploadWindow: h2client.Window}}
)

// bodyCourse moves one large body over HTTP/2 and TLS.
type bodyCourse struct {
	direction
	megabytes int
	// far puts the track's RoundTrip between the client and the proxy.
	far bool
}

func (k *track) runDownload(ctx context.Context) error {
	return k.runH2Body(ctx, bodyCourse{direction: download, megabytes: k.Megabytes})
}

func (k *track) runUpload(ctx context.Context) error {
	return k.runH2Body(ctx, bodyCourse{direction: upload, megabytes: k.Megabytes})
}

func (k *track) runFarDownload(ctx context.Context) error {
	return k.runH2Body(ctx, bodyCourse{direction: download, megabytes: k.Megabytes, far: true})
}

// runFarUpload sends a quarter of the body, since a receive window of 1 MB passes only 12 MB a second at 80 ms.
func (k *track) runFarUpload(ctx context.Context) error {
	return k.runH2Body(ctx, bodyCourse{direction: upload, megabytes: max(k.Megabytes/4, 1), far: true})
}

func (k *track) runH2Body(ctx context.Context, course bodyCourse) error {
	field, err := k.lineUpSecure(ctx, course.setup)
	if err != nil {
		return err
	}
	k.qualify(field)
	what := fmt.Sprintf("HTTP/2 %s of %d MB", course.name, course.megabytes)
	if course.far {
		network := wan.New()
		defer network.Close()
		for _, c := range field {
			c.edge.Addr, err = network.AddDelay(c.edge.Addr, k.RoundTrip)
			if err != nil {
				return err
			}
		}
		k.Rounds = min(k.Rounds, slowRounds)
		what += fmt.Sprintf(" at %s", k.RoundTrip)
	}
	return k.compareTransfers(ctx, field, course, what)
}

// transferCosts is what the rounds of a bodyCourse cost one contender.
type transferCosts struct {
	perCPUSecond []float64
	// before is its resident memory before the first round, and peak the most in any.
	before, peak int
}

func (k *track) compareTransfers(ctx context.Context, field []*contender, course bodyCourse, what string) error {
	costs := map[*contender]*transferCosts{}
	for _, c := range field {
		before, err := memory.Resident(c.pids[0])
		if err != nil {
			return err
		}
		costs[c] = &transferCosts{before: before}
	}
	body := loadgen.NewBody(course.megabytes * 1_000_000)
	megabytes := float64(course.megabytes)
	rates, err := k.inTurn(field, func(c *contender) (float64, error) {
		var took time.Duration
		var seconds float64
		move := func() (err error) {
			took, err = course.move(body, ctx, c.edge, c.app)
			return err
		}
		peak, err := memory.Peak(c.pids[0], func() (err error) {
			seconds, err = c.cpuSeconds(move)
			return err
		})
		costs[c].peak = max(costs[c].peak, peak)
		costs[c].perCPUSecond = append(costs[c].perCPUSecond, megabytes/seconds)
		return megabytes / took.Seconds(), err
	})
	if err != nil {
		return err
	}
	k.addResults(field, rates, "", what, "MB/s")
	var perCPUSecond [][]float64
	for _, c := range field {
		perCPUSecond = append(perCPUSecond, costs[c].perCPUSecond)
	}
	k.addResults(field, perCPUSecond, "_cpu", "MB of that per CPU-second", report.Count)
	for _, c := range field {
		k.report.Add(c.key+"_memory", c.name+": peak growth of resident memory meanwhile", float64(costs[c].peak-costs[c].before)/1e6, "MB")
	}
	return nil
}
