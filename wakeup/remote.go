package wakeup

import (
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// SetRemoteMachines tells the gate of the app's serving machines on other live
// hosts, oldest first. It does not wait for the gate's lock.
func (g *Gate) SetRemoteMachines(neighbours []cluster.Listing) {
	if old := g.remote.Swap(&neighbours); len(*old) > 0 || len(neighbours) > 0 {
		g.gates.tasks.Go(g.reconcile)
	}
}

// runningMachine is a machine that takes requests, here or on another host.
type runningMachine struct {
	*machine.Spec
	load cluster.Load
	slot *slot // nil on another host
}

// runningInLocked returns those of a region, oldest first.
func (g *Gate) runningInLocked(region string) (all []runningMachine) {
	for _, s := range g.slots {
		if s.endpoint != nil && !s.excluded && !s.load.ScalingDown {
			all = append(all, runningMachine{s.status.Spec, s.load, s})
		}
	}
	for _, n := range *g.remote.Load() {
		if n.Ready && !n.Load.ScalingDown && n.Region == region {
			all = append(all, runningMachine{n.Spec, n.Load, nil})
		}
	}
	slices.SortFunc(all, func(a, b runningMachine) int { return machine.ByAge(a.Spec, b.Spec) })
	return all
}

// oldestLocked returns the app's oldest serving machine.
func (g *Gate) oldestLocked() *machine.Spec {
	oldest := g.slots[0].status.Spec
	if neighbours := *g.remote.Load(); len(neighbours) > 0 && machine.ByAge(neighbours[0].Spec, oldest) < 0 {
		return neighbours[0].Spec
	}
	return oldest
}

// primaryRegion is the one that the config names, or else that of the app's
// oldest machine.
func primaryRegion(config *machine.Config, oldest *machine.Spec) string {
	if primary := config.Env[machine.EnvPrimaryRegion]; primary != "" {
		return primary
	}
	return oldest.Region
}

// keptByMinimumLocked applies min_machines_running and warm hours, which hold in the
// primary region only. A machine may sleep once enough older ones run. Two hosts thus
// never each count on the other's machine, however stale their views.
func (g *Gate) keptByMinimumLocked(m *machine.Spec) bool {
	minimum := m.Config.Service().MinMachinesRunning
	if g.warmHours.open {
		minimum = max(minimum, 1)
	}
	if m.Config.IsStandby() { // it runs in place of one that may have been kept
		return minimum > 0
	}
	if minimum == 0 || m.Region != primaryRegion(&m.Config, g.oldestLocked()) {
		return false
	}
	others := g.runningInLocked(m.Region)
	return len(others) < minimum || machine.ByAge(others[minimum-1].Spec, m) >= 0
}
