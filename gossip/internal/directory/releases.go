package directory

import (
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// appReleases is what the directory needs of an app's releases.
type appReleases struct {
	record *cluster.AppRecord
	// latestComplete is the version of the latest complete release, or 0.
	latestComplete int
	// others and superseded have the ids of the releases beside the record's, and of those among them that are superseded.
	others, superseded []string
}

func releaseID(spec *machine.Spec) string { return spec.Config.Metadata[machine.MetadataReleaseID] }

func (r appReleases) isOther(spec *machine.Spec) bool {
	return slices.Contains(r.others, releaseID(spec))
}

// SetReleases takes all of an app's releases, newest first.
func (d *Directory) SetReleases(app string, releases []cluster.Release) {
	r := appReleases{record: cluster.RecordOf(releases)}
	for _, release := range releases {
		if release.Status == cluster.ReleaseComplete {
			r.latestComplete = max(r.latestComplete, release.Version)
		}
		if r.record != nil && r.record.Stated && release.ID != r.record.ID {
			r.others = append(r.others, release.ID)
		}
		if release.Status == cluster.ReleaseSuperseded {
			r.superseded = append(r.superseded, release.ID)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changes.Apps[app] = true // some of the app's machines may be outdated now
	d.releases[app] = r
	if r.record == nil {
		delete(d.releases, app)
	}
}

// AppRecord returns an app's record, or nil. A release can outlive its app, if a partition parted it from the deletion.
func (d *Directory) AppRecord(app string) *cluster.AppRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if _, exists := d.appLocked(app); !exists {
		return nil
	}
	return d.releases[app].record
}

// supersededLocked reports whether a machine has a superseded release, and one with the current
// release is there to take its place.
func (d *Directory) supersededLocked(spec *machine.Spec) bool {
	releases := d.releases[spec.App]
	if !slices.Contains(releases.superseded, releaseID(spec)) {
		return false
	}
	group := spec.Config.Group()
	groupStays := slices.ContainsFunc(releases.record.Groups, func(g cluster.Group) bool { return g.Name == group })
	for ref := range d.machinesByApp[spec.App] {
		other := d.machines[ref].spec
		usable := isRegular(other) && d.retirements[other.Version] == nil && !d.removedLocked(ref.Host)
		if usable && releaseID(other) == releases.record.ID && (other.Config.Group() == group || !groupStays) {
			return true
		}
	}
	return false
}
