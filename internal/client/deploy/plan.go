package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"rouse/internal/base/plaintext"
	"rouse/internal/client/appconfig"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// groupPlan is what a deploy will do to the owner's machines of one process group.
type groupPlan struct {
	cluster.Group
	// updates has the primary region's first.
	updates []api.Machine
	creates []creation
	// leaving are retired once the new version serves: those with successors, and those
	// that cannot be reached.
	leaving []api.Machine
	// shortOfHosts lets the group shrink if no room is left.
	shortOfHosts bool
}

// creation is a machine that is to be made. replaces has no ID unless it is a successor.
type creation struct {
	region   string
	replaces api.Machine
}

// planGroup decides without doing anything. stays reports whether a machine can be updated.
func planGroup(app *appconfig.App, group cluster.Group, existing []api.Machine, stays func(api.Machine, machine.Config) bool) groupPlan {
	r := rosterOf(existing, group.Name)
	p := groupPlan{Group: group, leaving: r.away, shortOfHosts: len(r.away) > 0}
	wanted := wantedIn(app.Region, group, r)
	for _, old := range r.owned {
		wanted[old.Region]--
		if app.Rollout.Strategy != cluster.BlueGreen && stays(old, group.Config) {
			p.updates = append(p.updates, old)
		} else {
			p.creates = append(p.creates, creation{old.Region, old})
			p.leaving = append(slices.Clip(p.leaving), old)
		}
	}
	for _, standby := range r.standbys { // one that watches a machine that is away takes its place
		i := slices.IndexFunc(r.away, func(m api.Machine) bool {
			return slices.Contains(standby.Config.Standbys, m.ID) && wanted[m.Region] > 0
		})
		if i >= 0 && stays(standby, group.Config) {
			wanted[r.away[i].Region]--
			p.updates = append(p.updates, standby)
		}
	}
	for _, region := range slices.Sorted(maps.Keys(wanted)) {
		p.creates = append(p.creates, slices.Repeat([]creation{{region: region}}, max(wanted[region], 0))...)
	}
	elsewhere := func(m api.Machine) int { return slices.Index([]bool{m.Region == app.Region, true}, true) }
	slices.SortStableFunc(p.updates, func(a, b api.Machine) int { return cmp.Compare(elsewhere(a), elsewhere(b)) })
	return p
}

// wantedIn returns how many of the owner's machines each region should have: as many
// as it has, counting those that are away, and enough in the primary region.
func wantedIn(primary string, group cluster.Group, r roster) map[string]int {
	wanted := map[string]int{}
	least := 1
	for _, m := range slices.Concat(r.owned, r.away) {
		if isOwned(m) {
			wanted[m.Region]++
			primary = cmp.Or(primary, m.Region)
		}
	}
	if service := group.Config.Service(); service != nil {
		least = max(least, service.MinMachinesRunning)
	}
	wanted[primary] = max(wanted[primary], least)
	return wanted
}

// dropped returns the machines of groups that are no longer in the config. Those that no
// deploy made are left alone.
func dropped(app *appconfig.App, existing []api.Machine) []api.Machine {
	return slices.DeleteFunc(slices.Clone(existing), func(m api.Machine) bool {
		return m.Config.Metadata[machine.MetadataPlatform] == "" || groupOf(m) == "" || m.Retired || slices.ContainsFunc(app.Groups, func(g cluster.Group) bool { return g.Name == groupOf(m) })
	})
}

// describe returns a line for each step, in their order.
func describe(app *appconfig.App, plans []groupPlan, doomed []api.Machine) (lines []string) {
	step := func(verb, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("  %-8s", verb)+fmt.Sprintf(format, args...))
	}
	name := func(m api.Machine) string {
		return fmt.Sprintf("%s (%s) on %s in %s", m.ID, groupOf(m), m.Host, m.Region)
	}
	if command := app.Command.Config.Init.Cmd; len(command) > 0 {
		step("run", "%s", plaintext.Escape(strings.Join(command, " ")))
	}
	for _, p := range plans {
		if p.hasCanary(app.Rollout) {
			step("try", "a machine (%s) that takes no requests", p.Name)
		}
		for _, m := range p.updates {
			step("update", "%s", name(m))
		}
		for _, next := range p.creates {
			step("create", "a machine (%s) in %s", p.Name, cmp.Or(next.region, "the nearest region"))
		}
	}
	for _, p := range plans {
		for _, m := range p.leaving {
			step("retire", "%s", name(m))
		}
	}
	for _, m := range doomed {
		step("destroy", "%s", name(m))
	}
	return lines
}

func (p *groupPlan) hasCanary(rollout cluster.Rollout) bool {
	return rollout.Strategy == cluster.Canary && len(p.updates) > 0
}
