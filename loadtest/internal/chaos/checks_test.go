package chaos

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/server"
)

// These tests give each check a sound state and states with one fault. The test of planted bugs
// in e2e shows that the checks also find the faults of a real cluster.

// expect checks that there is one violation, whose message has want, or with no want, none.
func expect(t *testing.T, name string, found []violation, kind check, want string) {
	t.Helper()
	if want == "" {
		Equal(t, name+": violations", fmt.Sprint(found), "[]")
		return
	}
	if len(found) != 1 || found[0].check != kind || !strings.Contains(found[0].message, want) {
		t.Errorf("%s: got %v, want one %s with %q", name, found, kind, want)
	}
}

func machineAt(id string, state machine.State, version int) api.Machine {
	config := machine.Config{Env: map[string]string{harness.VersionVariable: strconv.Itoa(version)}}
	return api.Machine{ID: id, Host: "host", State: state, Version: "v", Config: config}
}

func processesOf(ids string) (processes []server.Process) {
	for id := range strings.FieldsSeq(ids) {
		processes = append(processes, server.Process{Machine: id})
	}
	return processes
}

func TestOnlyAnOutageThatARequestMetExcusesIt(t *testing.T) {
	due := time.Now()
	during := func(kind outageKind) []outage { return []outage{{kind, due, due.Add(2 * time.Second)}} }
	for name, c := range map[string]struct {
		took    time.Duration
		outages []outage
		want    string
	}{
		"within half as much again": {1500 * time.Millisecond, nil, ""},
		"beyond that":               {1501 * time.Millisecond, nil, "1.5s was allowed"},
		"after an earlier outage":   {2 * time.Second, []outage{{paused, due.Add(-time.Minute), due}}, "1.5s was allowed"},
		"in a partition":            {6 * time.Second, during(partitioned), "5s was allowed"},
		"in a pause":                {8 * time.Second, during(paused), "7s was allowed"},
	} {
		expect(t, name, checkLatency(due, loadgen.Result{Took: c.took}, time.Second, c.outages), overdue, c.want)
	}
}

func TestAHostMayBeFullButNotOverfull(t *testing.T) {
	expect(t, "full", checkCapacity("host", 2, processesOf("a b")), overcommitted, "")
	expect(t, "overfull", checkCapacity("host", 2, processesOf("a b c")), overcommitted, "room for 2")
}

func TestAViewMustEqualWhatHostsSay(t *testing.T) {
	machines := []api.Machine{machineAt("a", machine.Started, 0)}
	for view, want := range map[string]string{
		"shop,a host v started": "",
		"shop":                  `lacks ["a host v started"]`,
		"shop,a host v stopped": `has ["a host v stopped"]`,
		"shop,a host v started,host is unreachable": `has ["host is unreachable"]`,
	} {
		expect(t, view, checkView("edge", strings.Split(view, ","), []string{"shop"}, machines), diverged, want)
	}
}

func TestProcessesAndFilesMustMatchMachines(t *testing.T) {
	machines := []api.Machine{machineAt("up", machine.Started, 0), machineAt("down", machine.Stopped, 0)}
	for _, c := range []struct{ processes, dirs, want string }{
		{"up", "up down", ""},
		{"up up", "up down", "[up] have a process too many"},
		{"up down", "up down", "[down] have a process too many"},
		{"", "up down", "[up] have no process"},
		{"up", "up down gone", "[gone] have files and no record"},
		{"up", "up", "[down] have no files"},
	} {
		expect(t, c.processes+"/"+c.dirs, checkOrphans("host", processesOf(c.processes), strings.Fields(c.dirs), machines), orphans, c.want)
	}
}

func TestOnlyAnUnansweredChangeMayGoEitherWay(t *testing.T) {
	sure := worker{state: machine.Stopped, version: 2}
	unsure := worker{state: machine.Stopped, version: 2, inDoubt: true}
	for name, c := range map[string]struct {
		worker worker
		found  api.Machine
		want   string
	}{
		"as acknowledged":          {sure, machineAt("w", machine.Stopped, 2), ""},
		"a lost stop":              {sure, machineAt("w", machine.Started, 2), "is started at 2"},
		"a lost update":            {sure, machineAt("w", machine.Stopped, 1), "is stopped at 1"},
		"a lost machine":           {sure, api.Machine{}, "is destroyed"},
		"an unanswered update":     {unsure, machineAt("w", machine.Started, 3), ""},
		"older than acknowledged":  {unsure, machineAt("w", machine.Stopped, 1), "is stopped at 1"},
		"gone without any destroy": {unsure, api.Machine{}, "is destroyed"},
	} {
		h := history{workers: map[string]*worker{"w": &c.worker}, workerApp: "workers"}
		expect(t, name, h.check(nil, map[string][]api.Machine{"workers": {c.found}}), lostChanges, c.want)
	}

	deleted := history{emptyApps: map[string]bool{"gone": false}}
	expect(t, "a deleted app that is back", deleted.check([]string{"gone"}, nil), lostChanges, "acknowledged as false")
	deployed := history{deployed: map[string]int{"shop": 2}}
	older := map[string][]api.Machine{"shop": {machineAt("a", machine.Started, 1)}}
	expect(t, "a lost deploy", deployed.check(nil, older), lostChanges, "version 2 of shop")
}

func TestOnlyA404MeansThatAnEdgeForgotAnApp(t *testing.T) {
	for status, want := range map[int]string{0: "", 503: "", 404: "edge-1 answered 404 for shop"} {
		expect(t, strconv.Itoa(status), checkKnown("edge-1", loadgen.Result{App: "shop", Status: status}), notFound, want)
	}
}

func TestAnUpgradeAloneExcusesNoRequest(t *testing.T) {
	expect(t, "served", checkUpgrade("host", loadgen.Result{}), upgradeErrors, "")
	expect(t, "lost", checkUpgrade("host", loadgen.Result{Outcome: loadgen.Lost, Problem: "EOF"}), upgradeErrors, "EOF")
}
