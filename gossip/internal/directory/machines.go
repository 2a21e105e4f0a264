package directory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// machineRecords holds a machine's three records, which arrive separately and in any order.
// The machine is listed once it has a spec and a condition.
type machineRecords struct {
	spec      *machine.Spec
	condition *machine.Condition
	load      *cluster.Load
	// heardAt is when the spec or the condition last changed here.
	heardAt time.Time
}

// Machines returns an app's machines, oldest first.
func (d *Directory) Machines(app string) []cluster.Listing {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.listingsLocked(app)
}

// Machine returns one machine. If ref has no host, the machine may be on any host.
func (d *Directory) Machine(ref Ref) (cluster.Listing, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	ref.Host = cmp.Or(ref.Host, d.hostOf[ref.Name])
	return d.listingLocked(ref)
}

// AllMachines returns every machine, in no particular order.
func (d *Directory) AllMachines() (listings []cluster.Listing) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for ref := range d.machines {
		if listing, ok := d.listingLocked(ref); ok {
			listings = append(listings, listing)
		}
	}
	return listings
}

// Tombstone returns a machine with auto_destroy that was destroyed within machine.TombstoneTTL.
// Its host still answers the API for such a machine.
func (d *Directory) Tombstone(id string) (cluster.Listing, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	m, found := d.tombstones[id]
	return m, found && !tombstoneExpired(m)
}

func tombstoneExpired(m cluster.Listing) bool { return time.Since(m.HeardAt) > machine.TombstoneTTL }

func (d *Directory) listingsLocked(app string) []cluster.Listing {
	listings := make([]cluster.Listing, 0, len(d.machinesByApp[app]))
	for ref := range d.machinesByApp[app] {
		if listing, ok := d.listingLocked(ref); ok {
			listings = append(listings, listing)
		}
	}
	slices.SortFunc(listings, func(a, b cluster.Listing) int { return machine.ByAge(a.Spec, b.Spec) })
	return listings
}

func (d *Directory) listingLocked(ref Ref) (cluster.Listing, bool) {
	m := d.machines[ref]
	if m.spec == nil || m.condition == nil || d.removedLocked(ref.Host) {
		return cluster.Listing{}, false
	}
	listing := cluster.Listing{Spec: m.spec, Host: ref.Host, Condition: *m.condition, HeardAt: m.heardAt}
	listing.Retired = d.retirements[m.spec.Version] != nil
	if v := d.volumes[Ref{ref.Host, m.spec.Config.Mount().Volume}]; v != nil && v.IsMirrored() {
		// Its volume's register alone says which machine serves, whatever their releases.
		primary := machine.LatestRoles(v, d.volumesLocked(v.App)).Primary.ID
		listing.Deposed = primary != "" && primary != v.ID && !m.spec.Config.IsStandby()
		listing.Retired = listing.Retired || listing.Deposed
	} else if !m.spec.Config.IsMirrorStandby() {
		listing.Retired = listing.Retired || d.outdatedLocked(m.spec) || d.supersededLocked(m.spec)
	}
	listing.OtherRelease = d.releases[m.spec.App].isOther(m.spec)
	if m.load != nil {
		listing.Load = *m.load
	}
	return listing, true
}

// ReuseSpec replaces the decoded copy of a spec that was just put with the original, so that
// a host has each of its own specs in memory only once.
func (d *Directory) ReuseSpec(host string, spec *machine.Spec) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ref := Ref{host, spec.ID}
	if m := d.machines[ref]; m.spec != nil {
		m.spec = spec
		d.machines[ref] = m
	}
}

func (d *Directory) putMachineRecordLocked(kind string, ref Ref, value []byte) (err error) {
	m := d.machines[ref]
	switch kind {
	case KindSpec:
		if value == nil && m.spec != nil && m.spec.Config.AutoDestroy {
			d.addTombstoneLocked(m.spec, ref.Host)
		}
		m.spec, err = record.Decode(value, func(spec *machine.Spec) error { return checkSpec(ref.Name, spec) })
		m.heardAt = time.Now()
	case KindCondition:
		m.condition, err = record.Decode[machine.Condition](value, nil)
		m.heardAt = time.Now()
	case KindLoad:
		m.load, err = record.Decode[cluster.Load](value, nil)
	}
	d.recountLocked(ref.Host, d.machines[ref], m)
	d.removeMachineLocked(ref)
	d.addMachineLocked(ref, m)
	return err
}

func (d *Directory) addTombstoneLocked(spec *machine.Spec, host string) {
	maps.DeleteFunc(d.tombstones, func(_ string, m cluster.Listing) bool { return tombstoneExpired(m) })
	destroyed := machine.Condition{State: machine.Destroyed}
	d.tombstones[spec.ID] = cluster.Listing{Spec: spec, Host: host, Condition: destroyed, HeardAt: time.Now()}
}

func (d *Directory) removeMachineLocked(ref Ref) {
	old := d.machines[ref]
	delete(d.machines, ref)
	if old.spec == nil {
		return
	}
	d.machineChangedLocked(ref, old.spec.App)
	removeRef(d.machinesByApp, old.spec.App, ref)
	if d.hostOf[ref.Name] == ref.Host {
		delete(d.hostOf, ref.Name)
	}
}

func (d *Directory) addMachineLocked(ref Ref, m machineRecords) {
	if m.spec != nil || m.condition != nil || m.load != nil {
		d.machines[ref] = m
	}
	if m.spec == nil || m.condition == nil {
		return
	}
	d.machineChangedLocked(ref, m.spec.App)
	addRef(d.machinesByApp, m.spec.App, ref)
	d.hostOf[ref.Name] = ref.Host
}

func (d *Directory) machineChangedLocked(ref Ref, app string) {
	d.changes.Machines[ref] = true
	d.changes.Apps[app] = true
}
