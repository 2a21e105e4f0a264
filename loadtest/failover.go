package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"rouse/internal/api"
	"rouse/internal/example"
	"rouse/internal/localnode"
	"rouse/internal/machine"
)

// outage is how long a host stays away after its standby has answered.
const outage = time.Second

type failoverReport struct {
	Scenario string    `json:"scenario"`
	Rounds   int       `json:"rounds"`
	Killed   latencies `json:"killed"`
	Silent   latencies `json:"silent"`
	tally
}

// Failover kills the host of an app under steady load, or freezes it, and measures
// the time until the standby's first answer reaches a visitor.
func Failover(ctx context.Context, opts Options) (Report, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	report := &failoverReport{Scenario: "failover", Rounds: opts.Rounds}
	return report, withCluster(ctx, false, edgeAndTwoHosts, func(c *localnode.Cluster) error {
		apps := 0
		lose := func(fault func(*localnode.Node) (undo func() error)) func() (time.Duration, error) {
			return func() (time.Duration, error) {
				apps++ // a new one each time, since a standby steps back ever later
				return report.loseHost(ctx, c, fmt.Sprint(appName, "-", apps), fault)
			}
		}
		err := sampleInTurn(opts, []sampler{{&report.Killed, lose(kill)}, {&report.Silent, lose(freeze)}})
		return errors.Join(err, report.countTwice(recordPath(c)))
	})
}

func edgeAndTwoHosts(c *localnode.Cluster) error {
	_, edge := c.Add("edge", "local", "--roles", "edge")
	_, first := c.Add("host-1", "local", "--roles", "host")
	_, second := c.Add("host-2", "local", "--roles", "host")
	return errors.Join(edge, first, second)
}

func kill(n *localnode.Node) (undo func() error) {
	n.Kill()
	return n.Start
}

func freeze(n *localnode.Node) (undo func() error) {
	err := syscall.Kill(n.PID(), syscall.SIGSTOP)
	return func() error { return errors.Join(err, syscall.Kill(n.PID(), syscall.SIGCONT)) }
}

func recordPath(c *localnode.Cluster) string { return filepath.Join(c.Dir, "posts") }

// deployPair deploys the example, and returns its machine and its standby.
func deployPair(ctx context.Context, c *localnode.Cluster, app string) (primary, standby api.Machine, err error) {
	dir := filepath.Join(c.Dir, app)
	if err := example.WriteApp(dir, app, fmt.Sprintf("[env]\n%s = %q", example.RecordFile, recordPath(c))); err != nil {
		return primary, standby, err
	}
	if err := c.Nodes[0].Deploy(ctx, dir); err != nil {
		return primary, standby, err
	}
	machines, err := c.Nodes[0].Client.Machines(ctx, app)
	if err != nil || len(machines) != 2 {
		return primary, standby, errors.Join(err, fmt.Errorf("the deploy made %d machines, and not one with a standby", len(machines)))
	}
	return machines[0], machines[1], nil
}

func (r *failoverReport) loseHost(
	ctx context.Context, c *localnode.Cluster, app string, fault func(*localnode.Node) func() error,
) (time.Duration, error) {
	primary, standby, err := deployPair(ctx, c, app)
	if err != nil {
		return 0, err
	}
	load := startSteady(ctx, c.Nodes[0].HTTP, app, &r.tally)
	defer load.stop()
	if _, err := load.await(ctx, primary.ID); err != nil {
		return 0, err
	}
	time.Sleep(outage)
	host := c.Nodes[slices.IndexFunc(c.Nodes, func(n *localnode.Node) bool { return n.Name == primary.Host })]
	began := time.Now()
	undo := fault(host)
	answered, err := load.await(ctx, standby.ID)
	if err == nil && answered.Before(began) {
		err = errors.New("the standby answered before its primary's host was lost")
	}
	time.Sleep(outage)
	if err := errors.Join(err, undo(), c.Start(ctx)); err != nil {
		return 0, err
	}
	// The load goes on while the standby steps back.
	if err := c.Nodes[0].Client.Wait(ctx, app, standby.ID, machine.Stopped); err != nil {
		return 0, err
	}
	load.stop()
	return answered.Sub(began), c.Nodes[0].Client.DeleteApp(ctx, app)
}

func (r *failoverReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "failover: %d rounds, under %d requests a second\n\n", r.Rounds, time.Second/steadyInterval)
	writeLatencies(w, "THE STANDBY'S FIRST ANSWER", []namedLatencies{{"after kill -9", r.Killed}, {"after SIGSTOP", r.Silent}})
	fmt.Fprintln(w)
	r.writeText(w)
}
