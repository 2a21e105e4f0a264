package directory

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// appRecords is the shared records whose names are an app's, a slash and their own.
type appRecords struct {
	secrets  perApp[machine.Secret]
	releases perApp[cluster.Release]
}

type perApp[T any] map[string]map[string]*T

func (p perApp[T]) put(key string, value []byte) error {
	app, name, _ := strings.Cut(key, "/")
	if p[app] == nil {
		p[app] = map[string]*T{}
	}
	err := putIn(p[app], name, value, nil)
	if len(p[app]) == 0 {
		delete(p, app)
	}
	return err
}

func (p perApp[T]) sorted(app string, order func(a, b T) int) []T {
	all := []T{}
	for _, one := range p[app] {
		all = append(all, *one)
	}
	slices.SortFunc(all, order)
	return all
}

// Secrets returns an app's secrets by name. One with nothing sealed marks the latest deletion.
func (d *Directory) Secrets(app string) []machine.Secret {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.secrets.sorted(app, func(a, b machine.Secret) int { return cmp.Compare(a.Name, b.Name) })
}

// Releases returns an app's releases, newest first.
func (d *Directory) Releases(app string) []cluster.Release {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.releases.sorted(app, func(a, b cluster.Release) int {
		return cmp.Or(cmp.Compare(b.Version, a.Version), b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
}

func (d *Directory) addTombstoneLocked(spec *machine.Spec, host string) {
	maps.DeleteFunc(d.tombstones, func(_ string, m cluster.Listing) bool { return time.Since(m.HeardAt) > machine.TombstoneTTL })
	d.tombstones[spec.ID] = cluster.Listing{Spec: spec, Host: host, Condition: machine.Condition{State: machine.Destroyed}, HeardAt: time.Now()}
}

// Tombstone returns a machine that has just destroyed itself, and that its host still shows.
func (d *Directory) Tombstone(id string) (cluster.Listing, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	m, found := d.tombstones[id]
	return m, found && time.Since(m.HeardAt) <= machine.TombstoneTTL
}

func (d *Directory) putVolumeLocked(ref Ref, value []byte) error {
	key := ref.Host + "/" + ref.Name
	if old := d.volumes[key]; old != nil {
		_ = d.volumesByApp.put(old.App+"/"+key, nil) // a deletion cannot fail
	}
	return putIn(d.volumes, key, value, func(v *machine.Volume) error {
		v.ID = ref.Name
		v.Host = ref.Host
		if err := machine.CheckName("the app's name", v.App); err != nil {
			return err
		} else if d.volumesByApp[v.App] == nil {
			d.volumesByApp[v.App] = map[string]*machine.Volume{}
		}
		d.volumesByApp[v.App][key] = v
		return nil
	})
}
