package loadtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"rouse/internal/example"
	"rouse/internal/visitor"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/generator"
	"rouse/loadtest/internal/nginx"
)

// contender is a proxy in front of the example app.
type contender struct {
	name, addr string
	pid        int

	perSecond, perCPUSecond []float64 // one for each round
	latencies               *hdrhistogram.Histogram
}

// Warm measures what a request to a running app costs the proxy. Rouse and
// nginx take turns on one core, in front of the same process; the app and the
// load have the other cores.
func Warm(ctx context.Context, opts Options) (Report, error) {
	cores, err := cpu.Cores()
	if err := errors.Join(err, opts.validate()); err != nil {
		return nil, err
	}
	proxyCores, otherCores := cores[:1], cores[min(1, len(cores)-1):]
	onProxyCores := func(start func() error) error { return cpu.StartOn(proxyCores, start) }
	var report *warmReport
	err = withBench(ctx, onProxyCores, func(b *bench) error {
		appAddr, err := pinApp(ctx, b, otherCores)
		if err != nil {
			return err
		}
		contenders := []*contender{{name: "rouse", addr: b.node.HTTP, pid: b.node.PID()}}
		if path, found := nginx.Find(); found {
			var peer *nginx.Proxy
			if err := onProxyCores(func() (err error) { peer, err = nginx.Start(ctx, path, b.dir, appAddr); return err }); err != nil {
				return err
			}
			defer peer.Close()
			contenders = append(contenders, &contender{name: peer.Name, addr: peer.Addr, pid: peer.PID()})
		}
		if err := cpu.Pin(os.Getpid(), otherCores); err != nil {
			return err
		}
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(len(otherCores)))
		if err := errors.Join(race(ctx, opts, contenders), cpu.Pin(os.Getpid(), cores)); err != nil {
			return err
		}
		report = newWarmReport(opts, contenders)
		return nil
	})
	return report, err
}

// pinApp moves the app off the core that it inherited from the node.
func pinApp(ctx context.Context, b *bench, cores []int) (addr string, err error) {
	about, err := visitor.Get(ctx, b.node.HTTP, appHost, example.AboutPath)
	if err != nil {
		return "", err
	}
	var pid, port int
	if _, err := fmt.Sscan(about.Body, &pid, &port); err != nil {
		return "", err
	}
	return fmt.Sprintf("127.0.0.1:%d", port), cpu.Pin(pid, cores)
}

func race(ctx context.Context, opts Options, contenders []*contender) error {
	load := generator.Load{Host: appHost, Path: example.PingPath, Want: example.Pong, Connections: opts.Connections}
	for _, c := range contenders {
		load.Addr, load.Duration = c.addr, min(opts.Duration, time.Second)
		if _, err := load.Run(ctx); err != nil { // a warm-up, not counted
			return err
		}
		c.latencies = generator.NewHistogram()
	}
	for round := range opts.Rounds {
		fmt.Fprintf(opts.Progress, "round %d of %d\n", round+1, opts.Rounds)
		for i := range contenders {
			c := contenders[(i+round)%len(contenders)] // each goes first in turn
			load.Addr, load.Duration = c.addr, opts.Duration
			if err := c.measure(ctx, load); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	return nil
}

func (c *contender) measure(ctx context.Context, load generator.Load) error {
	before, beforeErr := cpu.Used(c.pid)
	began := time.Now()
	latencies, err := load.Run(ctx)
	took := time.Since(began)
	after, afterErr := cpu.Used(c.pid)
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return err
	}
	requests := float64(latencies.TotalCount())
	c.perSecond = append(c.perSecond, requests/took.Seconds())
	c.perCPUSecond = append(c.perCPUSecond, requests/(after-before).Seconds())
	c.latencies.Merge(latencies)
	return nil
}
