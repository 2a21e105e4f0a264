package loadtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/lab/localnode"
	"rouse/internal/model/api"
)

var gossip = Scenario{
	Name: "gossip", Summary: "Time how soon a change is visible on every node",
	Defaults: Options{Hosts: 50, Machines: 300}, run: runGossip,
}

const (
	changeInterval = 100 * time.Millisecond
	nodesPerRegion = 10
	// lagQuery gives the seconds from each machine's start, by its host's clock, until the
	// node had it. All nodes share a clock here.
	lagQuery = `SELECT id, unixepoch(heard_at, 'subsec') - unixepoch(since, 'subsec') FROM machines WHERE state = 'started'`
)

func runGossip(ctx context.Context, t *trial) error {
	t.summarize("%d machines started one by one, among %d nodes", t.Machines, t.Hosts)
	region := func(i int) string { return fmt.Sprint("r", i%t.Hosts/nodesPerRegion) }
	config, err := t.startIdlers(ctx, region)
	if err != nil {
		return err
	}
	made, err := t.Client.CreateApp(ctx, t.newName())
	t.sayf("starting %d machines", t.Machines)
	for i, pace := 0, time.Tick(changeInterval); i < t.Machines && err == nil; i++ {
		<-pace
		_, err = t.Client.CreateMachine(ctx, made.Name, api.MachineRequest{Region: region(i), Config: config})
	}
	if err != nil {
		return err
	}
	tasks.Pause(ctx, 10*changeInterval) // asking only at the end keeps that from slowing the nodes
	every := t.report.Series("every", "until every node has it")
	one := t.report.Series("one", "until one node has it")
	last := map[string]time.Duration{}
	for _, n := range t.cluster.Nodes {
		var lags map[string]time.Duration
		if err := await(ctx, func() (err error) { lags, err = t.lagsAt(ctx, n); return err }); err != nil {
			return err
		}
		for id, lag := range lags {
			last[id] = max(last[id], lag)
			one.Record(lag)
		}
	}
	for _, lag := range last {
		every.Record(lag)
	}
	return nil
}

func (t *trial) lagsAt(ctx context.Context, n *localnode.Node) (map[string]time.Duration, error) {
	table, err := n.Client.Query(ctx, lagQuery)
	lags := map[string]time.Duration{}
	for _, row := range table.Rows {
		var id string
		var seconds float64
		err = errors.Join(err, json.Unmarshal(row[0], &id), json.Unmarshal(row[1], &seconds))
		lags[id] = time.Duration(seconds * float64(time.Second))
	}
	if err == nil && len(lags) != t.Machines {
		err = fmt.Errorf("%s has %d of the %d changes", n.Name, len(lags), t.Machines)
	}
	return lags, err
}
