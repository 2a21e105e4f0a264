package chaos

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/server"
)

// silentHostWait is how long an edge waits on a silent host for a request that it cannot send again.
const silentHostWait = 3500 * time.Millisecond

// checkLatency finds a request that was held for longer than its app's budget.
//
// It allows half the budget again for a busy server, and silentHostWait if the request met an
// outage. Time in which a node was paused does not count, since that node may have been the request's edge.
func checkLatency(due time.Time, result loadgen.Result, budget time.Duration, outages []outage) []violation {
	allowed := budget * 3 / 2
	metOutage := false
	for _, o := range outages {
		overlap := o.overlap(due, due.Add(result.Took))
		metOutage = metOutage || overlap > 0
		if o.kind == paused {
			allowed += overlap
		}
	}
	if metOutage {
		allowed += silentHostWait
	}
	if result.Took <= allowed {
		return nil
	}
	return []violation{overdue.violationf("a request for %s through %s took %s, where %s was allowed: %s%s",
		result.App, result.Edge, result.Took.Round(time.Millisecond), allowed.Round(time.Millisecond), result.Problem, result.WaitedFor)}
}

// checkKnown finds a 404. The apps that take traffic are deployed before the first fault and never
// destroyed, and they answer no request of the test with a 404 themselves.
func checkKnown(edge string, result loadgen.Result) []violation {
	if result.Status != http.StatusNotFound {
		return nil
	}
	return []violation{notFound.violationf("%s answered 404 for %s: %s", edge, result.App, result.Problem)}
}

// checkUpgrade finds a request that went wrong while an upgrade of the node was the only fault.
func checkUpgrade(node string, result loadgen.Result) []violation {
	if result.Outcome == loadgen.Good {
		return nil
	}
	return []violation{upgradeErrors.violationf("while %s was upgraded, a request for %s through %s went wrong: %s",
		node, result.App, result.Edge, result.Problem)}
}

// maxIdleCPU is the share of a core that a node may use at rest. Gossip and heartbeats take up to a
// twentieth, and a goroutine that spins takes a whole core, or its share of one on a crowded server.
const maxIdleCPU = 0.2

// checkIdleness finds a node that works though it has nothing to do.
func checkIdleness(node string, shareOfCore float64) []violation {
	if shareOfCore <= maxIdleCPU {
		return nil
	}
	return []violation{busyAtRest.violationf("%s uses %.0f%% of a core, with no traffic and no fault", node, 100*shareOfCore)}
}

// checkCapacity finds a host that runs more machines than it has room for.
func checkCapacity(host string, capacity int, running []server.Process) []violation {
	if len(running) <= capacity {
		return nil
	}
	return []violation{overcommitted.violationf("%s has room for %d machines, and runs %v", host, capacity, running)}
}

// viewQuery returns a line for each app, machine and unreachable host in a node's view.
const viewQuery = `SELECT name FROM apps UNION ALL SELECT id || ' ' || host || ' ' || version || ' ' || state FROM machines
	UNION ALL SELECT name || ' is unreachable' FROM hosts WHERE NOT alive ORDER BY 1`

// checkView compares a node's answer to viewQuery with the apps, and with the machines as their hosts have them.
func checkView(node string, view, apps []string, machines []api.Machine) []violation {
	want := slices.Clone(apps)
	for _, m := range machines {
		want = append(want, fmt.Sprint(m.ID, " ", m.Host, " ", m.Version, " ", m.State))
	}
	missing := subtract(want, view)
	extra := subtract(view, want)
	if len(missing)+len(extra) == 0 {
		return nil
	}
	return []violation{diverged.violationf("the view of %s lacks %q, and has %q", node, missing, extra)}
}

// checkOrphans compares a host's processes and machine directories with the machines that the API lists.
// Each started or suspended machine must have one process, each other machine must be asleep with
// none, and every machine must have a directory.
func checkOrphans(host string, processes []server.Process, dirs []string, machines []api.Machine) (found []violation) {
	var listed, needProcess, haveProcess []string
	for _, m := range machines {
		if m.Host != host {
			continue
		}
		listed = append(listed, m.ID)
		if m.State == machine.Started || m.State == machine.Suspended {
			needProcess = append(needProcess, m.ID)
		} else if !m.State.Asleep() {
			found = append(found, orphans.violationf("machine %s on %s is still %s", m.ID, host, m.State))
		}
	}
	for _, p := range processes {
		haveProcess = append(haveProcess, p.Machine)
	}
	wantNone := func(ids []string, problem string) {
		if len(ids) > 0 {
			found = append(found, orphans.violationf("on %s, %v have %s", host, ids, problem))
		}
	}
	wantNone(subtract(haveProcess, needProcess), "a process too many")
	wantNone(subtract(needProcess, haveProcess), "no process")
	wantNone(subtract(dirs, listed), "files and no record")
	wantNone(subtract(listed, dirs), "no files")
	return found
}

// subtract returns all, less one occurrence of each element of remove.
func subtract(all, remove []string) []string {
	all = slices.Clone(all)
	for _, element := range remove {
		if i := slices.Index(all, element); i >= 0 {
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}
