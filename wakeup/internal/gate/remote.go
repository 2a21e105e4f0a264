package gate

import (
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// SetRemoteMachines tells the gate of the app's serving machines on other live
// hosts, oldest first. It does not wait for the gate's lock.
func (g *Gate) SetRemoteMachines(remote []cluster.Listing) {
	if old := g.remote.Swap(&remote); len(*old) > 0 || len(remote) > 0 {
		g.gates.tasks.Go(g.reconcile)
	}
}

// runningMachine is a machine that takes requests, here or on another host.
type runningMachine struct {
	*machine.Spec
	load cluster.Load
	slot *slot // nil on another host
}

// runningInLocked returns the app's running machines in a region, oldest first.
func (g *Gate) runningInLocked(region string) (all []runningMachine) {
	for _, s := range g.slots {
		if s.endpoint != nil && !s.excluded() && !s.load.ScalingDown {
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
	if remote := *g.remote.Load(); len(remote) > 0 && machine.ByAge(remote[0].Spec, oldest) < 0 {
		return remote[0].Spec
	}
	return oldest
}

// keptByMinimumLocked reports whether min_machines_running or the warm hours keep a machine
// awake. Both apply in the primary region only. A machine may sleep once enough older
// machines run, so two hosts never each count on the other's, however stale their gossip.
func (g *Gate) keptByMinimumLocked(m *machine.Spec) bool {
	minimum := m.Config.Service().MinMachinesRunning
	if g.warmHours.open {
		minimum = max(minimum, 1)
	}
	if m.Config.IsStandby() { // it stands in for a primary that the minimum may have kept awake
		return minimum > 0
	}
	if minimum == 0 || m.Region != m.Config.PrimaryRegion(g.oldestLocked()) {
		return false
	}
	others := g.runningInLocked(m.Region)
	return len(others) < minimum || machine.ByAge(others[minimum-1].Spec, m) >= 0
}
