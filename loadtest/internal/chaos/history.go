package chaos

import (
	"slices"
	"strconv"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

// history is what the cluster has acknowledged, and so must not lose. During a round, each map
// belongs to the goroutine of one kind of change.
type history struct {
	// emptyApps says whether each app that was made without machines should exist.
	emptyApps map[string]bool
	// deployed has, for each app that takes traffic, the version of its last successful deploy.
	// A later deploy that failed may have left machines with a higher version.
	deployed map[string]int
	// workers has the machines of workerApp, by id. They take no traffic, and are changed through the Machines API.
	workers   map[string]*worker
	workerApp string
}

// worker is a machine as it was last acknowledged.
type worker struct {
	state   machine.State
	version int
	// inDoubt is set after a change with no clear answer, and maybeDestroyed if that change was a destroy.
	inDoubt, maybeDestroyed bool
}

// check finds the acknowledged changes that the cluster's apps, and their machines by app, do not show.
func (h *history) check(apps []string, machines map[string][]api.Machine) (found []violation) {
	lostf := func(format string, args ...any) { found = append(found, lostChanges.violationf(format, args...)) }
	for name, exists := range h.emptyApps {
		if slices.Contains(apps, name) != exists {
			lostf("whether app %s exists was acknowledged as %t", name, exists)
		}
	}
	for id, w := range h.workers {
		m := findMachine(machines[h.workerApp], id)
		if !w.allows(m) {
			lostf("machine %s was acknowledged as %s at version %d, and is %s at %d", id, w.state, w.version, m.State, versionOf(m))
		}
	}
	for app, version := range h.deployed {
		if len(machines[app]) == 0 {
			lostf("%s has no machine", app)
		}
		for _, m := range machines[app] {
			if versionOf(m) < version {
				lostf("version %d of %s was deployed, and its machine %s (%s) on %s has %d",
					version, app, m.ID, m.Name, m.Host, versionOf(m))
			}
		}
	}
	return found
}

// allows reports whether m agrees with what was acknowledged.
func (w *worker) allows(m api.Machine) bool {
	destroyed := m.State == machine.Destroyed
	switch {
	case w.inDoubt && destroyed:
		return w.maybeDestroyed
	case w.inDoubt:
		return versionOf(m) >= w.version
	case destroyed:
		return w.state == machine.Destroyed
	}
	return m.State == w.state && versionOf(m) == w.version
}

// findMachine returns a destroyed machine if the list lacks id.
func findMachine(machines []api.Machine, id string) api.Machine {
	i := slices.IndexFunc(machines, func(m api.Machine) bool { return m.ID == id })
	if i < 0 {
		return api.Machine{State: machine.Destroyed}
	}
	return machines[i]
}

// versionOf returns 0 for a machine of an app's first deploy.
func versionOf(m api.Machine) int {
	version, _ := strconv.Atoi(m.Config.Env[harness.VersionVariable])
	return version
}
