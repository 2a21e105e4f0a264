package proxybench

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/memory"
)

const (
	// maxIdleConnections is within the ephemeral ports that one address has by default.
	maxIdleConnections = 25_000
	// warmUpConnections come and go first, so that what a proxy sets up only once is not counted.
	warmUpConnections = 16
	// maxIdleTime is well below the minute after which a node closes an idle connection.
	maxIdleTime = 10 * time.Second
)

// runIdle measures the memory that an idle HTTP/2 connection takes. Each measurement starts a new
// process, since an old process would reuse the memory that it already has.
func (t *testbed) runIdle(ctx context.Context) error {
	// HAProxy insists on two descriptors for each client, and a node sheds streams at three quarters of its limit.
	limit := 2*t.IdleConnections + 1000
	if err := allowOpenFiles(uint64(limit)); err != nil {
		return err
	}
	rouse, err := t.startRouseWithTLS(ctx, "rouse", "rouse", []string{"--max-connections", strconv.Itoa(limit)})
	if err != nil {
		return err
	}
	proxies := []*proxy{rouse}
	measure := map[*proxy]func() (float64, error){rouse: func() (float64, error) { return t.measureNewNode(ctx) }}
	for _, kind := range competitors.Fastest {
		if t.checkInstalled(kind) {
			competitor := &proxy{key: kind.Key, name: kind.Name(ctx)}
			proxies = append(proxies, competitor)
			measure[competitor] = func() (float64, error) { return t.measureNewCompetitor(ctx, kind) }
		}
	}
	t.prefixKeys(proxies)
	t.Rounds = min(t.Rounds, maxSlowRounds)
	results, err := measureInTurn(t.Rounds, proxies, func(p *proxy) (float64, error) { return measure[p]() })
	if err != nil {
		return err
	}
	// There are no ratios, since a competitor's growth over few connections can be zero.
	for i, p := range proxies {
		label := fmt.Sprintf("%s: memory for each of %d idle HTTP/2 connections", p.name, t.IdleConnections)
		t.Report.AddRounds(p.key, label, results[i], "KB")
	}
	return nil
}

// allowOpenFiles raises the limit for the processes that this one starts. Go raises its own
// limit at start-up, but gives children the original limit unless the program calls Setrlimit.
func allowOpenFiles(needed uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if limit.Max < needed {
		return fmt.Errorf("h2-idle needs %d open files, and the hard limit is %d: raise that, or lower --idle-connections",
			needed, limit.Max)
	}
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// measureNewNode restarts the node, which leaves the app running.
func (t *testbed) measureNewNode(ctx context.Context) (float64, error) {
	if err := t.FirstNode().Stop(); err != nil {
		return 0, err
	}
	if err := cpu.StartOn(t.cores.proxies, t.FirstNode().Start); err != nil {
		return 0, err
	}
	edge := t.tlsEdge(t.FirstNode().HTTPS)
	if err := harness.AwaitServing(ctx, edge, t.app.App); err != nil {
		return 0, err
	}
	return t.measureIdle(ctx, edge, t.FirstNode().PID())
}

func (t *testbed) measureNewCompetitor(ctx context.Context, kind competitors.Kind) (float64, error) {
	setup := competitors.Setup{Upstream: t.appAddr, Certificate: t.certificate, Clients: t.IdleConnections}
	process, err := t.startProcess(ctx, kind, setup)
	if err != nil {
		return 0, err
	}
	defer process.Close()
	return t.measureIdle(ctx, t.tlsEdge(process.Addr), process.PID())
}

// measureIdle returns by how many KB a process's resident memory grows for each idle connection.
func (t *testbed) measureIdle(ctx context.Context, edge loadgen.Edge, pid int) (float64, error) {
	deadline := time.Now().Add(2 * time.Minute)
	warmUp, err := loadgen.OpenIdle(ctx, edge, t.app.App, warmUpConnections, deadline)
	if err != nil {
		return 0, err
	}
	warmUp.Close()
	before, err := memory.Resident(pid)
	if err != nil {
		return 0, err
	}
	idle, err := loadgen.OpenIdle(ctx, edge, t.app.App, t.IdleConnections, deadline)
	if err != nil {
		return 0, err
	}
	defer idle.Close()
	if !tasks.Pause(ctx, min(t.Duration, maxIdleTime)) {
		return 0, ctx.Err()
	}
	after, err := memory.Resident(pid)
	if err != nil {
		return 0, err
	}
	return float64(after-before) / float64(t.IdleConnections) / 1000, idle.Check()
}
