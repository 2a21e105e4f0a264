package loadtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/localnode"
	"rouse/internal/model/api"
	"rouse/loadtest/internal/harness"
)

// gossipScenario measures how long a change on one node takes to reach the others. Each change is
// the start of a machine.
var gossipScenario = Scenario{
	Name:     "gossip",
	Summary:  "Time how soon a change is visible on every node",
	Defaults: Options{Hosts: 50, Machines: 300},
	run:      runGossip,
}

const (
	changeInterval = 100 * time.Millisecond
	nodesPerRegion = 10
	// lagQuery gives the seconds from each machine's start, by its host's clock, until the
	// queried node learned of the start. Local nodes share a clock.
	lagQuery = `SELECT id, unixepoch(heard_at, 'subsec') - unixepoch(since, 'subsec') FROM machines WHERE state = 'started'`
)

func runGossip(ctx context.Context, h *harness.Harness, o Options) error {
	h.Summarizef("%d machines started one by one, among %d nodes", o.Machines, o.Hosts)
	region := func(i int) string { return fmt.Sprint("r", i%o.Hosts/nodesPerRegion) }
	if err := startHosts(ctx, h, o.Hosts, region); err != nil {
		return err
	}
	config, err := uploadIdleProgram(ctx, h)
	if err != nil {
		return err
	}
	app, err := h.Client.CreateApp(ctx, h.NewAppName())
	if err != nil {
		return err
	}
	h.Progressf("starting %d machines", o.Machines)
	limiter := rate.NewLimiter(rate.Every(changeInterval), 1)
	limiter.Allow() // the first change waits too, so that it does not meet the news of the app
	for i := range o.Machines {
		if err := limiter.Wait(ctx); err != nil {
			return err
		}
		if _, err := h.Client.CreateMachine(ctx, app.Name, api.MachineRequest{Region: region(i), Config: config}); err != nil {
			return err
		}
	}
	tasks.Pause(ctx, 10*changeInterval) // the queries come after all changes have spread, so that they slow none
	return recordLags(ctx, h, o.Machines)
}

func recordLags(ctx context.Context, h *harness.Harness, machines int) error {
	everyNode := h.Report.Series("every", "until every node has it")
	oneNode := h.Report.Series("one", "until one node has it")
	longest := map[string]time.Duration{}
	for _, n := range h.Cluster.Nodes {
		var lags map[string]time.Duration
		err := harness.Retry(ctx, func() (err error) {
			lags, err = queryLags(ctx, n, machines)
			return err
		})
		if err != nil {
			return err
		}
		for id, lag := range lags {
			longest[id] = max(longest[id], lag)
			oneNode.Record(lag)
		}
	}
	for _, lag := range longest {
		everyNode.Record(lag)
	}
	return nil
}

// queryLags returns a node's lags by machine id. It fails unless the node knows of all the machines.
func queryLags(ctx context.Context, n *localnode.Node, machines int) (map[string]time.Duration, error) {
	table, err := n.Client.Query(ctx, lagQuery)
	if err != nil {
		return nil, err
	}
	lags := map[string]time.Duration{}
	for _, row := range table.Rows {
		var id string
		var seconds float64
		if err := errors.Join(json.Unmarshal(row[0], &id), json.Unmarshal(row[1], &seconds)); err != nil {
			return nil, err
		}
		lags[id] = time.Duration(seconds * float64(time.Second))
	}
	if len(lags) != machines {
		return nil, fmt.Errorf("%s has %d of the %d changes", n.Name, len(lags), machines)
	}
	return lags, nil
}
