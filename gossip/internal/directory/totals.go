package directory

import (
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// HostTotals returns the sums over a host's machines. They are kept as the machines change, so a call costs the same for any number.
func (d *Directory) HostTotals(host string) cluster.HostTotals {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.totals[host]
}

// recountLocked replaces one machine's part in its host's totals.
func (d *Directory) recountLocked(host string, before, after machineRecords) {
	lost := before.totals()
	gained := after.totals()
	totals := d.totals[host]
	totals.Machines += gained.Machines - lost.Machines
	totals.Running += gained.Running - lost.Running
	totals.Used = totals.Used.Plus(gained.Used).Minus(lost.Used)
	d.totals[host] = totals
	if totals.Machines == 0 {
		delete(d.totals, host)
	}
}

func (m machineRecords) totals() cluster.HostTotals {
	if m.spec == nil || m.condition == nil {
		return cluster.HostTotals{}
	}
	totals := cluster.HostTotals{Machines: 1, Used: m.spec.Config.Guest.Reserves(m.condition.State, m.condition.FreedMB)}
	if m.condition.State == machine.Started {
		totals.Running = 1
	}
	return totals
}
