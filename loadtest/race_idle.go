package loadtest

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/memory"
)

const (
	// maxIdleConnections is within the ephemeral ports that one address has by default.
	maxIdleConnections = 25_000
	// warmUpConnections come and go first, so that what a proxy sets up only once is not counted.
	warmUpConnections = 16
	// maxIdleRest is well below the minute after which a node closes an idle connection.
	maxIdleRest = 10 * time.Second
)

// runIdle weighs idle HTTP/2 connections. Each measurement has a new process, since a used
// one would fill memory that it already has.
func (k *track) runIdle(ctx context.Context) error {
	// HAProxy insists on two descriptors for each client, and a node sheds streams at three quarters of its limit.
	limit := 2*k.IdleConnections + 1000
	if err := allowOpenFiles(uint64(limit)); err != nil {
		return err
	}
	rouse, err := k.startSecureRouse(ctx, "rouse", "rouse", []string{"--max-connections", strconv.Itoa(limit)})
	if err != nil {
		return err
	}
	field := []*contender{rouse}
	weighAnew := map[*contender]func() (float64, error){rouse: func() (float64, error) { return k.weighNewNode(ctx) }}
	for _, kind := range fastPeers {
		if k.installed(kind) {
			peer := &contender{key: kind.Key, name: kind.Name(ctx)}
			field = append(field, peer)
			weighAnew[peer] = func() (float64, error) { return k.weighNewPeer(ctx, kind) }
		}
	}
	k.qualify(field)
	k.Rounds = min(k.Rounds, slowRounds)
	results, err := k.inTurn(field, func(c *contender) (float64, error) { return weighAnew[c]() })
	if err != nil {
		return err
	}
	// There are no multiples, since a peer's growth over few connections can be zero.
	for i, c := range field {
		k.report.AddRounds(c.key, fmt.Sprintf("%s: memory for each of %d idle HTTP/2 connections", c.name, k.IdleConnections), results[i], "KB")
	}
	return nil
}

// allowOpenFiles raises the limit for the processes that this one starts. Go has raised its
// own, but hands its children the old one unless the program sets another.
func allowOpenFiles(needed uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if limit.Max < needed {
		return fmt.Errorf("h2-idle needs %d open files, and the hard limit is %d: raise that, or lower --idle-connections", needed, limit.Max)
	}
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// weighNewNode restarts the node, which leaves the app running.
func (k *track) weighNewNode(ctx context.Context) (float64, error) {
	if err := k.node().Stop(); err != nil {
		return 0, err
	}
	if err := cpu.StartOn(k.proxyCores, k.node().Start); err != nil {
		return 0, err
	}
	edge := k.secureEdge(k.node().HTTPS)
	if err := await(ctx, func() error { return loadgen.Once(ctx, edge, k.app.App).Err() }); err != nil {
		return 0, err
	}
	return k.weighIdle(ctx, edge, k.node().PID())
}

func (k *track) weighNewPeer(ctx context.Context, kind competitors.Kind) (float64, error) {
	p, err := k.startProxy(ctx, kind, competitors.Setup{Upstream: k.appAddr, Certificate: k.certificate, Clients: k.IdleConnections})
	if err != nil {
		return 0, err
	}
	defer p.Close()
	return k.weighIdle(ctx, k.secureEdge(p.Addr), p.PID())
}

// weighIdle returns by how many KB a process's resident memory grows for each idle connection.
func (k *track) weighIdle(ctx context.Context, edge loadgen.Edge, pid int) (float64, error) {
	deadline := time.Now().Add(2 * time.Minute)
	warmUp, err := loadgen.OpenIdle(ctx, edge, k.app.App, warmUpConnections, deadline)
	if err != nil {
		return 0, err
	}
	warmUp.Close()
	before, err := memory.Resident(pid)
	if err != nil {
		return 0, err
	}
	idle, err := loadgen.OpenIdle(ctx, edge, k.app.App, k.IdleConnections, deadline)
	if err != nil {
		return 0, err
	}
	defer idle.Close()
	if !tasks.Pause(ctx, min(k.Duration, maxIdleRest)) {
		return 0, ctx.Err()
	}
	after, err := memory.Resident(pid)
	if err != nil {
		return 0, err
	}
	return float64(after-before) / float64(k.IdleConnections) / 1000, idle.Check()
}
