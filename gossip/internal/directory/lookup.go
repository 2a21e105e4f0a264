package directory

import (
	"cmp"
	"maps"
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Nodes returns every node that was ever heard of and not removed, sorted by name.
func (d *Directory) Nodes() []*NodeRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	nodes := slices.SortedFunc(maps.Values(d.nodes), func(a, b *NodeRecord) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(nodes, func(n *NodeRecord) bool { return d.removedLocked(n.Name) })
}

// Node returns a node's record, or nil.
func (d *Directory) Node(name string) *NodeRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.removedLocked(name) {
		return nil
	}
	return d.nodes[name]
}

// NodeOverride returns what has been decided about a node.
func (d *Directory) NodeOverride(name string) NodeOverride {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return *cmp.Or(d.overrides[name], &NodeOverride{})
}

// CompletedRetirements returns the versions of a host's machines that were to go, and have.
func (d *Directory) CompletedRetirements(host string) (versions []string) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for version, r := range d.retirements {
		if spec := d.machines[Ref{r.Host, r.Machine}].spec; r.Host == host && (spec == nil || spec.Version != version) {
			versions = append(versions, version)
		}
	}
	return versions
}

// IsRemoved reports whether the node of that name has been removed.
func (d *Directory) IsRemoved(name string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.removedLocked(name)
}

// App returns an app. One that has machines exists even without a record, so
// that a lost record or a race with a deletion cannot hide machines that run.
func (d *Directory) App(name string) (cluster.App, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.appLocked(name)
}

func (d *Directory) appLocked(name string) (cluster.App, bool) {
	if app := d.apps[name]; app != nil {
		return *app, true
	}
	if listings := d.listingsLocked(name); len(listings) > 0 {
		return cluster.App{ID: listings[0].ID, Name: name, CreatedAt: listings[0].CreatedAt}, true
	}
	return cluster.App{}, false
}

// Apps returns every app, sorted by name.
func (d *Directory) Apps() (apps []cluster.App) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(d.apps)), maps.Keys(d.byApp))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if app, ok := d.appLocked(name); ok {
			apps = append(apps, app)
		}
	}
	return apps
}

// Machines returns an app's machines, oldest first.
func (d *Directory) Machines(app string) []cluster.Listing {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.listingsLocked(app)
}

func (d *Directory) listingsLocked(app string) []cluster.Listing {
	listings := make([]cluster.Listing, 0, len(d.byApp[app]))
	for ref := range d.byApp[app] {
		if listing, ok := d.listingLocked(ref); ok {
			listings = append(listings, listing)
		}
	}
	slices.SortFunc(listings, func(a, b cluster.Listing) int { return machine.ByAge(a.Spec, b.Spec) })
	return listings
}

// Machine returns one machine. If ref has no host, it may be on any.
func (d *Directory) Machine(ref Ref) (cluster.Listing, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.listingLocked(Ref{cmp.Or(ref.Host, d.hostOf[ref.Name]), ref.Name})
}

// AllMachines returns every machine, in no order.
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

func (d *Directory) listingLocked(ref Ref) (cluster.Listing, bool) {
	p := d.machines[ref]
	if p.spec == nil || p.condition == nil || d.removedLocked(ref.Host) {
		return cluster.Listing{}, false
	}
	listing := cluster.Listing{Spec: p.spec, Host: ref.Host, Condition: *p.condition, HeardAt: p.heardAt}
	listing.Retired = d.retirements[p.spec.Version] != nil || d.outdatedLocked(p.spec)
	if p.load != nil {
		listing.Load = *p.load
	}
	return listing, true
}

// Problems returns what is wrong with each record that cannot be read.
func (d *Directory) Problems() map[Ref]string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return maps.Clone(d.problems)
}

// Volumes returns an app's volumes, oldest first.
func (d *Directory) Volumes(app string) (volumes []machine.Volume) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, v := range d.volumesByApp[app] {
		if !d.removedLocked(v.Host) {
			volumes = append(volumes, *v)
		}
	}
	slices.SortFunc(volumes, func(a, b machine.Volume) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return volumes
}
