package routing

import (
	"slices"

	"rouse/internal/model/cluster"
	"rouse/wakeup/internal/market"
)

// site is a region where requests may place an app's machines.
type site struct {
	region *region
	// machines counts the app's machines there, also those on hosts that are down.
	machines int
}

// sitesLocked returns the regions where the app may get more machines. An app that fails is
// never moved: it gets no machine in a region where one is unhealthy, and none at all if
// every machine is unhealthy or cordoned.
func (r *Route) sitesLocked() (sites []site) {
	if !slices.ContainsFunc(r.machines, func(m cluster.Listing) bool { return !m.Unhealthy && !m.Cordoned }) {
		return nil
	}
	for _, name := range market.AllowedRegions(r.machines) {
		s := site{region: r.router.regionLocked(name)}
		unhealthy := false
		for _, m := range r.machines {
			if m.Region == name && !m.Config.IsStandby() {
				s.machines++
				unhealthy = unhealthy || m.Unhealthy
			}
		}
		if !unhealthy {
			sites = append(sites, s)
		}
	}
	return sites
}
