// Package loadtest measures Rouse, beside its peers and its floors where it has them. A
// scenario starts nodes of its own on loopback, or aims at a cluster that is given to it.
// It drives them only as a user could, always ends by itself, and injects faults only into
// nodes that it started.
package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
)

// Options sizes a scenario, which uses those that its Defaults set.
type Options struct {
	// Targets are the URLs of a cluster's edges, and Client is for its API. Without them,
	// the scenario starts its own nodes, with NodeFlags.
	Targets   []string
	Client    *client.Client
	NodeFlags []string
	// Driver runs the apps. By default that is process, or what a target has.
	Driver string

	// Rate is requests a second, of which Posts percent are POSTs, with at most Connections
	// in flight. Timeout counts from when one was due.
	Rate, Posts, Connections int
	Duration, Timeout        time.Duration
	// Rounds is how often each thing is measured, in turn with the others.
	Rounds                          int
	Apps, Requests, Machines, Hosts int
	// Idle is the apps' time before sleep, Boot how long they take to listen, and RoundTrip
	// the distance between nodes, or in the race that to the client.
	Idle, Boot, RoundTrip time.Duration
	// Loss is the percentage of packets that are dropped.
	Loss int
	// Faults is how many are injected, in an order that Seed decides. Budget is the apps'.
	Faults, Seed int
	Budget       time.Duration
	Megabytes    int
	Strategy     string
	Courses      []string
	// IdleConnections is how many the race holds open, to weigh them.
	IdleConnections int

	// Progress gets a line now and then.
	Progress io.Writer
}

// Scenario is one load test.
type Scenario struct {
	Name, Summary string
	Defaults      Options
	// Remote is set if it can aim at Targets, and AnyDriver if it takes a Driver.
	Remote, AnyDriver bool

	run func(context.Context, *trial) error
	// faulty is set if some requests are meant to be hit by faults.
	faulty bool
	// confined says whether a run on its own nodes needs a network namespace.
	confined func(Options) bool
}

// Scenarios returns them all.
func Scenarios() []Scenario {
	return []Scenario{warm, cold, herd, churn, regions, placement, failover, deploys, soak, chaos, race, stampede, sleepers, gossip, storm}
}

// MustBeZero returns the keys of the figures that a run may not have. Without faults those include
// errors, unless a threshold is on their kind: failing fast must not pass for speed.
func (s Scenario) MustBeZero(thresholds []report.Threshold) []string {
	keys := []string{"corrupted", "duplicated", "overdue", "overcommitted", "lost_changes", "orphans", "diverged", "unserved"}
	limited := func(key string) bool {
		return slices.ContainsFunc(thresholds, func(t report.Threshold) bool { return t.IsOn(key) })
	}
	if !s.faulty && !limited("errors") {
		keys = append(keys, slices.DeleteFunc([]string{"failed", "lost"}, limited)...)
	}
	return keys
}

// NeedsOwnNetwork reports whether Run has to be called through netns.Confine.
func (s Scenario) NeedsOwnNetwork(o Options) bool {
	return len(o.Targets) == 0 && (o.Driver != "" && o.Driver != string(machine.Process) || s.confined != nil && s.confined(o))
}

// Run returns the report, which has what was measured so far even if it fails.
func (s Scenario) Run(ctx context.Context, o Options) (*report.Report, error) {
	t := &trial{Options: o, report: &report.Report{Format: report.Format, Scenario: s.Name, Began: time.Now().UTC(), Latencies: []*report.Series{}, Figures: []report.Figure{}}}
	t.report.Setting = fmt.Sprintf("on its own nodes, %d cores", runtime.NumCPU())
	if t.remote() {
		t.report.Setting = fmt.Sprintf("at %s, from %d cores", strings.Join(o.Targets, " and "), runtime.NumCPU())
	}
	if err := s.Check(o); err != nil {
		return t.report, err
	}
	err := t.open(s.NeedsOwnNetwork(o))
	if err == nil {
		err = s.run(ctx, t)
	}
	if ctx.Err() != nil {
		err = errors.New("the load test was interrupted")
	}
	if err != nil {
		t.report.Warnf("the run did not finish: %v", err)
	}
	err = errors.Join(err, t.close())
	t.report.Finalize()
	return t.report, err
}

// maxRequests bounds a run, and the memory with which it finds duplicates.
const maxRequests = 100_000_000

// Check refuses options that are out of bounds.
func (s Scenario) Check(o Options) error {
	d := s.Defaults
	_, targetErr := edgesOf(o.Targets)
	err := errors.Join(targetErr,
		within("rate", o.Rate, d.Rate, 1, 1_000_000), within("posts", o.Posts, d.Posts, 0, 100), within("connections", o.Connections, d.Connections, 1, 50_000),
		within("duration", o.Duration, d.Duration, time.Millisecond, 24*time.Hour), within("timeout", o.Timeout, d.Timeout, time.Millisecond, report.MaxLatency),
		within("rounds", o.Rounds, d.Rounds, 1, 100_000), within("apps", o.Apps, d.Apps, 1, 20_000), within("requests", o.Requests, d.Requests, 1, 50_000),
		within("machines", o.Machines, d.Machines, 1, 20_000), within("hosts", o.Hosts, d.Hosts, 1, 200), within("loss", o.Loss, d.Loss, 0, 50),
		within("idle", o.Idle, d.Idle, time.Millisecond, time.Hour), within("boot", o.Boot, d.Boot, 0, time.Minute),
		within("round-trip", o.RoundTrip, d.RoundTrip, 0, time.Second), within("megabytes", o.Megabytes, d.Megabytes, 1, 100_000),
		within("faults", o.Faults, d.Faults, 1, 100_000), within("budget", o.Budget, d.Budget, 10*time.Millisecond, 25*time.Second),
		checkDriver(o.Driver), checkStrategy(o.Strategy), checkCourses(o))
	switch {
	case err != nil:
		return err
	case float64(o.Rate)*o.Duration.Seconds() > maxRequests:
		return fmt.Errorf("a run has %d requests at most: lower --rate or --duration", maxRequests)
	case len(o.Targets) > 0 && len(o.NodeFlags) > 0:
		return errors.New("--node-flag is for the test's own nodes, so it cannot go with --target")
	}
	return nil
}

func within[N int | time.Duration](flag string, value, usual, least, most N) error {
	if usual != 0 && (value < least || value > most) {
		return fmt.Errorf("--%s is %v: it must be from %v to %v", flag, value, least, most)
	}
	return nil
}

func checkDriver(name string) error {
	if driver := machine.Driver(name); name != "" && driver != machine.Process && driver != machine.Container && !driver.IsVM() {
		return fmt.Errorf("--driver is %q: use process, container, firecracker or qemu", name)
	}
	return nil
}
