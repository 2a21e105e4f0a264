package directory

import (
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// outdatedLocked reports whether a deploy has missed a standby, or a machine that a request
// placed, as when its host was away or placed it from a stale view. That is so only if all the
// owner's machines of its group have the latest complete release, so no copy of one is outdated.
func (d *Directory) outdatedLocked(spec *machine.Spec) bool {
	if !spec.OnDemand && !spec.Config.IsStandby() {
		return false
	}
	own := spec.Config.Release()
	latest := 0
	for _, release := range d.releases[spec.App] {
		if release.Status == cluster.ReleaseComplete {
			latest = max(latest, release.Version)
		}
	}
	if own == 0 || own >= latest {
		return false
	}
	found := false
	for ref := range d.byApp[spec.App] {
		other := d.machines[ref].spec
		if !other.OnDemand && !other.Config.IsStandby() && other.Config.Group() == spec.Config.Group() && d.retirements[other.Version] == nil && !d.removedLocked(ref.Host) {
			found = true
			if other.Config.Release() != latest {
				return false
			}
		}
	}
	return found
}
