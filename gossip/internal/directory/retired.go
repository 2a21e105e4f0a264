package directory

import (
	"rouse/gossip/internal/record"
	"rouse/internal/model/machine"
)

// A machine is listed as retired if there is a Retirement for its version, or if it is outdated or superseded.

func (d *Directory) putRetirementLocked(version string, value []byte) error {
	err := record.DecodeInto(d.retirements, version, value, nil)
	if r := d.retirements[version]; r != nil {
		ref := Ref{r.Host, r.Machine}
		d.addMachineLocked(ref, d.machines[ref]) // to report the machine as changed
	}
	return err
}

// CompletedRetirements returns the names of the Retirement records that a host has carried
// out, by destroying or updating the machine.
func (d *Directory) CompletedRetirements(host string) (versions []string) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for version, r := range d.retirements {
		spec := d.machines[Ref{r.Host, r.Machine}].spec
		if r.Host == host && (spec == nil || spec.Version != version) {
			versions = append(versions, version)
		}
	}
	return versions
}

// outdatedLocked reports whether a deploy has missed a standby or an on-demand machine. That
// happens if the machine's host was unreachable, or placed the machine from a stale view.
//
// Such a machine is outdated only if all the regular machines of its process group have the
// latest complete release. So a fresh copy of a regular machine is never outdated.
//
// For an on-demand machine a later release counts too, or a deploy that is cut short would keep it
// serving for good. A standby waits for that deploy's end, since it would take the unproven config.
func (d *Directory) outdatedLocked(spec *machine.Spec) bool {
	if isRegular(spec) {
		return false
	}
	release := spec.Config.Release()
	latest := d.releases[spec.App].latestComplete
	if release == 0 || release >= latest {
		return false
	}
	groupHasLatest := false
	for ref := range d.machinesByApp[spec.App] {
		other := d.machines[ref].spec
		if !isRegular(other) || other.Config.Group() != spec.Config.Group() {
			continue
		}
		if d.retirements[other.Version] != nil || d.removedLocked(ref.Host) {
			continue
		}
		if other.Config.Release() < latest || other.Config.Release() > latest && !spec.OnDemand {
			return false
		}
		groupHasLatest = true
	}
	return groupHasLatest
}

// isRegular reports whether a machine is neither a standby nor placed by a request.
func isRegular(spec *machine.Spec) bool { return !spec.OnDemand && !spec.Config.IsStandby() }
