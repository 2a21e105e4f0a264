package wakeup

import (
	"cmp"
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// site is a region where requests may place an app's machines.
type site struct {
	region *region
	// machines counts the app's there, on hosts that are down too.
	machines int
}

// addSitesLocked also takes the app's limits. An app that fails is never moved:
// it gets no machine in a region where one ails, and none at all if all do.
func (r *Route) addSitesLocked(p *plan, usual machine.Timings) {
	model := TemplateOf(r.machines)
	p.limits = model.Config.Wake.WithDefaults()
	p.placeTime = usual.Create.Std() + usual.Boot.Std()
	if !slices.ContainsFunc(r.machines, func(m cluster.Listing) bool { return !m.Unhealthy && !m.Cordoned }) {
		return
	}
	for _, name := range AllowedRegions(r.machines) {
		s := site{region: r.router.regionLocked(name)}
		ailing := false
		for _, m := range r.machines {
			if m.Region == name && !m.Config.IsStandby() {
				s.machines = s.machines + 1
				ailing = ailing || m.Unhealthy
			}
		}
		if !ailing {
			p.sites = append(p.sites, s)
		}
	}
}

// TemplateOf returns the machine whose config a placed one copies: the owner's most
// recently updated. A placed machine is newer than its config, and a cordoned one may be on trial.
func TemplateOf(machines []cluster.Listing) *machine.Spec {
	rank := func(m cluster.Listing) int {
		return slices.Index([]bool{m.Cordoned, m.OnDemand, m.Config.IsStandby(), true}, true)
	}
	return slices.MaxFunc(machines, func(a, b cluster.Listing) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.UpdatedAt.Compare(b.UpdatedAt))
	}).Spec
}

// exposedConfig returns the model's config, or nil. An app is public only if all its machines
// are, so that one whose config says nothing of that does not expose the rest.
func exposedConfig(machines []cluster.Listing) *machine.Config {
	if private := slices.DeleteFunc(slices.Clone(machines), func(m cluster.Listing) bool { return m.Config.Wake.IsPublic() }); len(private) > 0 {
		machines = private
	} else if len(machines) == 0 {
		return nil
	}
	return &TemplateOf(machines).Config
}

// AllowedRegions returns where requests may place more of an app's machines.
func AllowedRegions(machines []cluster.Listing) []string {
	config := &TemplateOf(machines).Config
	switch {
	case !config.Service().Autostarts(), len(config.Mounts) > 0: // a new machine would have none of the data
		return nil
	case len(config.Wake.Regions) > 0:
		return slices.Compact(slices.Sorted(slices.Values(config.Wake.Regions)))
	}
	return []string{primaryRegion(config, machines[0].Spec)}
}
