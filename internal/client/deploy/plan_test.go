package deploy

import (
	"strings"
	"testing"
	"time"

	"rouse/internal/client/appconfig"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// These tests cover the decisions. cmd/internal/nodetest runs whole deploys against nodes.

// parseMachines makes machines of the group "app" from text such as "a@ams b@iad:lost s@ams:for=b".
func parseMachines(text string) (machines []api.Machine) {
	for word := range strings.FieldsSeq(text) {
		parts := strings.Split(word, ":")
		m := api.Machine{State: machine.Started, HostStatus: api.HostOK}
		m.ID, m.Region, _ = strings.Cut(parts[0], "@")
		m.Config.Metadata = map[string]string{machine.MetadataProcessGroup: "app"}
		for _, mark := range parts[1:] {
			switch mark {
			case "lost":
				m.HostStatus = api.HostUnreachable
			case "placed":
				m.OnDemand = true
			case "retired":
				m.Retired = true
			case "asleep":
				m.State = machine.Stopped
			case "volume":
				m.Config.Mounts = []machine.Mount{{Name: "data"}}
			default:
				m.Config.Standbys = []string{strings.TrimPrefix(mark, "for=")}
			}
		}
		machines = append(machines, m)
	}
	return machines
}

func idsOf(machines []api.Machine) string { return strings.Join(idsNotOn("no host", machines), " ") }

func TestPlansForAGroup(t *testing.T) {
	for _, c := range []struct {
		name, existing string
		strategy       cluster.Strategy
		least          int
		// creates has each new machine's region, and after a < the machine that it replaces.
		updates, creates, leaving string
	}{
		{name: "a first deploy", creates: "ams"},
		{name: "min_machines_running", existing: "a@ams b@iad", least: 3, updates: "a b", creates: "ams ams"},
		{name: "the primary region first", existing: "a@iad b@ams", updates: "b a"},
		{name: "a new primary region", existing: "a@iad", updates: "a", creates: "ams"},
		{name: "only the owner's machines", existing: "a@ams p@ams:placed s@ams:for=a r@ams:retired", updates: "a"},
		{name: "bluegreen", existing: "a@ams b@iad", strategy: cluster.BlueGreen, creates: "ams<a iad<b", leaving: "a b"},
		{name: "a machine that cannot be updated", existing: "a@ams:volume", creates: "ams<a", leaving: "a"},
		{name: "a lost host", existing: "a@ams b@iad:lost", updates: "a", creates: "iad", leaving: "b"},
		{name: "a lost host with a standby", existing: "a@ams:lost s@ams:for=a", updates: "s", leaving: "a"},
	} {
		app := &appconfig.App{Region: "ams", Rollout: cluster.Rollout{Strategy: c.strategy}}
		group := cluster.Group{Name: "app", Config: machine.Config{Services: []machine.Service{{MinMachinesRunning: c.least}}}}
		plan := planGroup(app, group, parseMachines(c.existing), new(change).canBecome)
		var creates []string
		for _, next := range plan.creates {
			creates = append(creates, strings.TrimSuffix(next.region+"<"+next.replaces.ID, "<"))
		}
		Equal(t, c.name+": updates", idsOf(plan.updates), c.updates)
		Equal(t, c.name+": creates", strings.Join(creates, " "), c.creates)
		Equal(t, c.name+": leaving", idsOf(plan.leaving), c.leaving)
	}
}

func TestScalingDownKeepsTheMostValuableMachines(t *testing.T) {
	for existing, surplus := range map[string]string{
		"a@ams b@ams other@iad":              "b",
		"a@ams:asleep b@ams":                 "a",
		"a@ams b@ams:lost":                   "a",
		"a@ams:lost:asleep b@ams:lost":       "b",
		"a@ams:volume:asleep b@ams:volume":   "b",
		"placed@ams:placed owned@ams:asleep": "placed",
	} {
		missing, got := (&Scale{Count: 1}).plan(parseMachines(existing), "ams")
		Equal(t, existing+": missing", missing, 0)
		Equal(t, existing+": surplus", idsOf(got), surplus)
	}
}

func TestWhenAMachineCountsAsReady(t *testing.T) {
	web := machine.Config{Services: []machine.Service{{}}}
	portless := machine.Config{Services: []machine.Service{{Portless: true}}}
	database := machine.Config{Services: []machine.Service{{Portless: true, Checks: []machine.Check{{Type: "tcp"}}}}}
	passing := []machine.CheckResult{{Status: machine.CheckPassing}}
	failing := []machine.CheckResult{{Status: machine.CheckCritical, Output: "refused"}}
	for name, c := range map[string]struct {
		machine api.Machine
		elapsed time.Duration
		want    string
	}{
		"passing":              {api.Machine{Config: web, State: machine.Started, Checks: passing}, 0, "ready"},
		"asleep after passing": {api.Machine{Config: web, State: machine.Suspended, Checks: passing}, 0, "ready"},
		"failing":              {api.Machine{Config: web, State: machine.Started, Checks: failing}, 0, "waiting: refused"},
		"stopped while failing": {
			api.Machine{Config: web, State: machine.Stopped, Checks: failing}, 0, "failed: was stopped before it was ready: refused",
		},
		"crashed between polls": {
			api.Machine{Config: web, State: machine.Started, Checks: passing, LastExit: &machine.Exit{Code: 1}}, 0, "failed: exited with code 1",
		},
		"a new service with no port": {api.Machine{Config: portless, State: machine.Started}, 0, "waiting: it has only just started"},
		"one whose check fails":      {api.Machine{Config: database, State: machine.Started, Checks: failing}, steadyAfter, "waiting: refused"},
		"one whose check passes":     {api.Machine{Config: database, State: machine.Started, Checks: passing}, steadyAfter, "ready"},
		"one that slept after that":  {api.Machine{Config: database, State: machine.Suspended, Checks: passing}, 0, "ready"},
		"one that never passed": {
			api.Machine{Config: database, State: machine.Stopped, Checks: failing}, 0, "failed: was stopped before it was ready: refused",
		},
		"a new worker":        {api.Machine{State: machine.Started}, 0, "waiting: it has only just started"},
		"a steady worker":     {api.Machine{State: machine.Started}, steadyAfter, "ready"},
		"a worker that ended": {api.Machine{State: machine.Stopped, LastExit: &machine.Exit{}}, 0, "ready"},
	} {
		waitingFor, failure := progressOf(c.machine, c.elapsed)
		got := "ready"
		if failure != nil {
			got = "failed: " + failure.Error()
		} else if waitingFor != "" {
			got = "waiting: " + waitingFor
		}
		Equal(t, name, got, c.want)
	}
}
