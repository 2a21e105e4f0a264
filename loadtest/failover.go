package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

var failover = Scenario{
	Name: "failover", Summary: "Lose an app's host under steady traffic, and time its standby's first answer", Remote: true,
	Defaults: steady(200, Options{Rounds: 15, Duration: 2 * time.Minute}), run: runFailover, faulty: true,
}

// outage is how long a host stays away after its standby has answered.
const outage = time.Second

type fault struct {
	key, name string
	inject    func(*localnode.Node) (undo func() error)
}

var faults = []fault{
	{"killed", "kill -9", func(n *localnode.Node) func() error { n.Kill(); return n.Start }},
	{"silent", "SIGSTOP", func(n *localnode.Node) func() error {
		err := syscall.Kill(n.PID(), syscall.SIGSTOP)
		return func() error { return errors.Join(err, syscall.Kill(n.PID(), syscall.SIGCONT)) }
	}},
}

func runFailover(ctx context.Context, t *trial) error {
	if t.remote() {
		return t.watchFailover(ctx)
	}
	t.summarize("%d rounds of losing a host in two ways, under %d requests a second", t.Rounds, t.Rate)
	if err := t.startUsual(ctx, 2); err != nil {
		return err
	}
	t.report.Series("all", "all requests")
	var samplers []sampler
	var tr *traffic
	for _, f := range faults {
		samplers = append(samplers, sampler{t.report.Series(f.key, "the standby's first answer after "+f.name), func() (time.Duration, error) { return tr.loseHost(ctx, f) }})
	}
	return t.withTraffic(ctx, func(begun *traffic) error {
		tr = begun
		return t.sampleInTurn(samplers...)
	})
}

// deployPair deploys a new app, and returns it with its standby.
func (t *trial) deployPair(ctx context.Context) (a app, standby api.Machine, err error) {
	config := t.config()
	config.Wake.Standby = nil
	if a, err = t.deploy(ctx, config); err != nil {
		return a, standby, err
	}
	machines, err := t.Client.Machines(ctx, a.Name)
	if err != nil || len(machines) != 2 {
		return a, standby, errors.Join(err, errors.New("the app got no standby: that takes a second host"))
	}
	return a, machines[1], nil
}

// loseHost takes a new app each time, since a standby steps back ever later.
func (tr *traffic) loseHost(ctx context.Context, f fault) (took time.Duration, err error) {
	t := tr.trial
	a, standby, err := t.deployPair(ctx)
	if err != nil {
		return 0, err
	}
	host := t.cluster.Nodes[slices.IndexFunc(t.cluster.Nodes, func(n *localnode.Node) bool { return n.Name == a.machine.Host })]
	err = tr.during(ctx, tr.load(a), func() error {
		tasks.Pause(ctx, outage)
		tr.Markf("%s to %s", f.name, host.Name)
		began := time.Now()
		undo := f.inject(host)
		err := await(ctx, func() error {
			took = tr.FirstResponse(standby.ID).Sub(began)
			if took < 0 {
				return fmt.Errorf("the standby's first answer did not come after the %s", f.name)
			}
			return nil
		})
		tasks.Pause(ctx, outage)
		if err := errors.Join(err, undo(), t.start(ctx)); err != nil {
			return err
		}
		return t.Client.Wait(ctx, a.Name, standby.ID, machine.Stopped) // the load goes on while it steps back
	})
	return took, errors.Join(err, t.Client.DeleteApp(ctx, a.Name))
}

// watchFailover leaves the fault to whoever runs the cluster.
func (t *trial) watchFailover(ctx context.Context) error {
	t.summarize("%d requests a second for %s to an app with a standby, and no fault of the tool's", t.Rate, t.Duration)
	a, standby, err := t.deployPair(ctx)
	if err != nil {
		return err
	}
	t.sayf("The app is on %s, and its standby on %s. Within %s, take %[1]s down, and bring it back.", a.machine.Host, standby.Host, t.Duration)
	var gap time.Duration
	var lastGood atomic.Pointer[time.Time] // from the first machine, before its standby's
	err = t.withTraffic(ctx, func(tr *traffic) error {
		load := tr.load(a)
		load.OnResult = func(due time.Time, answer loadgen.Result) {
			if answer.Machine == a.machine.ID && tr.FirstResponse(standby.ID).IsZero() {
				lastGood.Store(new(due.Add(answer.Took)))
			}
		}
		return tr.during(ctx, load, func() error {
			end := time.Now().Add(t.Duration)
			for tr.FirstResponse(standby.ID).IsZero() || lastGood.Load() == nil {
				if !tasks.Pause(ctx, 20*time.Millisecond) || time.Now().After(end) {
					return errors.New("the standby never answered, so no failover was measured")
				}
			}
			tr.Markf("the standby on %s answers", standby.Host)
			gap = tr.FirstResponse(standby.ID).Sub(*lastGood.Load())
			tasks.Pause(ctx, time.Until(end))
			return nil
		})
	})
	if err == nil {
		t.report.Add("gap", "from the lost host's last answer to the standby's first", gap.Seconds()*1000, report.Millis)
	}
	return err
}
