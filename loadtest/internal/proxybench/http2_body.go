package proxybench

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

// maxSlowRounds caps the rounds of the cases whose rounds take long and vary little.
const maxSlowRounds = 3

// direction is the way that a large body goes, with the competitors' tuning for that direction.
type direction struct {
	name  string
	move  func(loadgen.Body, context.Context, loadgen.Edge, loadgen.App) (time.Duration, error)
	setup competitors.Setup
}

var (
	download = direction{"download", loadgen.Body.Download, competitors.Setup{Downloads: true}}
	upload   = direction{"upload", loadgen.Body.Upload, competitors.Setup{UploadWindow: h2client.Window}}
)

// bodyCase moves one large body over HTTP/2 and TLS.
type bodyCase struct {
	direction
	megabytes int
	// far puts Options.RoundTrip between the client and the proxy.
	far bool
}

func (t *testbed) runDownload(ctx context.Context) error {
	return t.runH2Body(ctx, bodyCase{direction: download, megabytes: t.Megabytes})
}

func (t *testbed) runUpload(ctx context.Context) error {
	return t.runH2Body(ctx, bodyCase{direction: upload, megabytes: t.Megabytes})
}

func (t *testbed) runFarDownload(ctx context.Context) error {
	return t.runH2Body(ctx, bodyCase{direction: download, megabytes: t.Megabytes, far: true})
}

// runFarUpload sends a quarter of the body, since a receive window of 1 MB passes only 12 MB a second at 80 ms.
func (t *testbed) runFarUpload(ctx context.Context) error {
	return t.runH2Body(ctx, bodyCase{direction: upload, megabytes: max(t.Megabytes/4, 1), far: true})
}

func (t *testbed) runH2Body(ctx context.Context, c bodyCase) error {
	proxies, err := t.startTLSProxies(ctx, c.setup)
	if err != nil {
		return err
	}
	t.prefixKeys(proxies)
	label := fmt.Sprintf("HTTP/2 %s of %d MB", c.name, c.megabytes)
	if c.far {
		network := wan.New()
		defer network.Close()
		for _, p := range proxies {
			p.edge.Addr, err = network.AddDelay(p.edge.Addr, t.RoundTrip)
			if err != nil {
				return err
			}
		}
		t.Rounds = min(t.Rounds, maxSlowRounds)
		label += fmt.Sprintf(" at %s", t.RoundTrip)
	}
	return t.compareTransfers(ctx, proxies, c, label)
}

// transferCosts is what the rounds of a bodyCase cost one proxy.
type transferCosts struct {
	perCPUSecond []float64
	// before is the proxy's resident memory before the first round, and peak is the most in any round.
	before, peak int
}

func (t *testbed) compareTransfers(ctx context.Context, proxies []*proxy, c bodyCase, label string) error {
	costs := map[*proxy]*transferCosts{}
	for _, p := range proxies {
		before, err := memory.Resident(p.pids[0])
		if err != nil {
			return err
		}
		costs[p] = &transferCosts{before: before}
	}
	body := loadgen.NewBody(c.megabytes * 1_000_000)
	megabytes := float64(c.megabytes)
	rates, err := measureInTurn(t.Rounds, proxies, func(p *proxy) (float64, error) {
		var took time.Duration
		var seconds float64
		move := func() (err error) {
			took, err = c.move(body, ctx, p.edge, p.app)
			return err
		}
		peak, err := memory.Peak(p.pids[0], func() (err error) {
			seconds, err = p.cpuSecondsDuring(move)
			return err
		})
		costs[p].peak = max(costs[p].peak, peak)
		costs[p].perCPUSecond = append(costs[p].perCPUSecond, megabytes/seconds)
		return megabytes / took.Seconds(), err
	})
	if err != nil {
		return err
	}
	addResults(t.Report, proxies, rates, "", label, "MB/s")
	var perCPUSecond [][]float64
	for _, p := range proxies {
		perCPUSecond = append(perCPUSecond, costs[p].perCPUSecond)
	}
	addResults(t.Report, proxies, perCPUSecond, "_cpu", "MB of that per CPU-second", report.Count)
	for _, p := range proxies {
		growth := costs[p].peak - costs[p].before
		t.Report.Add(p.key+"_memory", p.name+": peak growth of resident memory meanwhile", float64(growth)/1e6, "MB")
	}
	return nil
}
