package directory

import (
	"maps"
	"slices"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
)

// App returns an app. An app that has machines exists even without a record, so that neither
// a lost record nor a race with a deletion can hide machines that run. It then expires only if
// all of them were ordered for an app that does.
func (d *Directory) App(name string) (cluster.App, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.appLocked(name)
}

func (d *Directory) appLocked(name string) (cluster.App, bool) {
	if app := d.apps[name]; app != nil {
		return *app, true
	}
	listings := d.listingsLocked(name)
	if len(listings) == 0 {
		return cluster.App{}, false
	}
	oldest := listings[0]
	app := cluster.App{ID: oldest.ID, Name: name, CreatedAt: oldest.CreatedAt}
	if !slices.ContainsFunc(listings, func(m cluster.Listing) bool { return m.AppLifetime == 0 }) {
		app.Lifetime = oldest.AppLifetime
	}
	return app, true
}

// Apps returns every app, sorted by name.
func (d *Directory) Apps() (apps []cluster.App) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	names := slices.Collect(maps.Keys(d.apps))
	names = slices.AppendSeq(names, maps.Keys(d.machinesByApp))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if app, ok := d.appLocked(name); ok {
			apps = append(apps, app)
		}
	}
	return apps
}

func (d *Directory) putAppLocked(name string, value []byte) error {
	d.changes.Apps[name] = true
	return record.DecodeInto(d.apps, name, value, func(app *cluster.App) error { return checkNameMatchesKey(name, app.Name) })
}

// addRef and removeRef maintain an index of machines or volumes by app, which has no empty entries.
func addRef(byApp map[string]map[Ref]bool, app string, ref Ref) {
	if byApp[app] == nil {
		byApp[app] = map[Ref]bool{}
	}
	byApp[app][ref] = true
}

func removeRef(byApp map[string]map[Ref]bool, app string, ref Ref) {
	delete(byApp[app], ref)
	if len(byApp[app]) == 0 {
		delete(byApp, app)
	}
}
