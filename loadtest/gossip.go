package loadtest

import (
	"context"
	"fmt"
	"io"
	"time"

	"rouse/internal/api"
	"rouse/internal/localnode"
)

const (
	changeInterval = 100 * time.Millisecond
	nodesPerRegion = 10
	// lagQuery gives the milliseconds from each machine's start, by its host's
	// clock, until the node had it. All nodes share a clock here.
	lagQuery = `SELECT id, 1000 * (unixepoch(heard_at, 'subsec') - unixepoch(since, 'subsec')) FROM machines WHERE state = 'started'`
)

type gossipReport struct {
	Scenario string `json:"scenario"`
	Nodes    int    `json:"nodes"`
	Changes  int    `json:"changes"`
	// OneNode is each change on each node, and AllNodes each change on its last.
	OneNode  latencies `json:"one_node"`
	AllNodes latencies `json:"all_nodes"`
}

// Gossip measures how long a change takes to be visible on every node. Each
// change is a new machine that starts.
func Gossip(ctx context.Context, opts Options) (Report, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	report := &gossipReport{Scenario: "gossip", Nodes: opts.Nodes, Changes: opts.Rounds}
	return report, withCluster(ctx, false, func(c *localnode.Cluster) (err error) {
		fmt.Fprintf(opts.Progress, "starting %d nodes\n", opts.Nodes)
		for i := 0; i < opts.Nodes && err == nil; i++ {
			_, err = c.Add(fmt.Sprint("node-", i), fmt.Sprint("r", i/nodesPerRegion), "--cpus", "100000", "--memory-mb", "100000000")
		}
		return err
	}, func(c *localnode.Cluster) error {
		if err := makeChanges(ctx, c, opts); err != nil {
			return err
		}
		return report.collect(ctx, c)
	})
}

func makeChanges(ctx context.Context, c *localnode.Cluster, opts Options) error {
	config, err := sleeper(ctx, c)
	if err != nil {
		return err
	}
	if _, err := c.Nodes[0].Client.CreateApp(ctx, appName); err != nil {
		return err
	}
	pace := time.NewTicker(changeInterval)
	defer pace.Stop()
	for change := range opts.Rounds {
		if <-pace.C; change%100 == 0 {
			fmt.Fprintf(opts.Progress, "change %d of %d\n", change+1, opts.Rounds)
		}
		region := fmt.Sprint("r", change%opts.Nodes/nodesPerRegion)
		if _, err := c.Nodes[0].Client.CreateMachine(ctx, appName, api.MachineRequest{Region: region, Config: config}); err != nil {
			return err
		}
	}
	return nil
}

// collect asks only at the end, so that asking does not slow the nodes.
func (r *gossipReport) collect(ctx context.Context, c *localnode.Cluster) error {
	time.Sleep(10 * changeInterval)
	last, deadline := map[string]float64{}, time.Now().Add(time.Minute)
	for _, n := range c.Nodes {
		lags, err := queryPairs(ctx, n, lagQuery)
		for ; err == nil && len(lags) != r.Changes; lags, err = queryPairs(ctx, n, lagQuery) {
			if time.Sleep(changeInterval); time.Now().After(deadline) {
				return fmt.Errorf("%s has %d of the %d changes after a minute", n.Name, len(lags), r.Changes)
			}
		}
		if err != nil {
			return err
		}
		for id, lag := range lags {
			last[id] = max(last[id], lag)
			r.OneNode.record(time.Duration(lag * float64(time.Millisecond)))
		}
	}
	for _, lag := range last {
		r.AllNodes.record(time.Duration(lag * float64(time.Millisecond)))
	}
	return nil
}

func (r *gossipReport) WriteText(w io.Writer) {
	fmt.Fprintf(w, "gossip: %d machines started one by one, among %d nodes on loopback\n\n", r.Changes, r.Nodes)
	writeLatencies(w, "FROM THE START UNTIL", []namedLatencies{{"one node has it", r.OneNode}, {"every node has it", r.AllNodes}})
}
