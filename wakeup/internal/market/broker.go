package market

import (
	"context"
	"fmt"
	"slices"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// OrderFor returns the order that a request would place for an app, and the regions where
// it may. There are no regions for an app that takes no requests.
func (m *Market) OrderFor(app string) (cluster.Order, []string) {
	machines := slices.DeleteFunc(Serving(m.hosts.Machines(app)), func(m cluster.Listing) bool { return m.Retired })
	if len(machines) == 0 {
		return cluster.Order{}, nil
	}
	template := TemplateOf(machines)
	order := cluster.Order{
		App: app, AppLifetime: template.AppLifetime, Config: template.Config.WithoutStandbys(), Secrets: template.Secrets,
		Launch: true, OnDemand: true,
	}
	return order, AllowedRegions(machines)
}

// Grow places a machine for requests, unless the region has more than the known number by
// now. It returns the hosts that then have the app's machines in the region.
//
// Every edge sends its calls for an app and a region to the same host, the broker. The
// broker places one machine at a time, and counts machines from the hosts' offers and not
// from gossip. So when many edges lack the same machine, one is placed.
func (m *Market) Grow(ctx context.Context, app, region string, known int) ([]string, error) {
	return m.GrowFor(ctx, app, region, known, nil)
}

// GrowFor is Grow with the cause that the new machine's host is told, which may be nil.
func (m *Market) GrowFor(ctx context.Context, app, region string, known int, cause *machine.WakeCause) ([]string, error) {
	hosts, err, _ := m.placing.Do(app+"/"+region, func() (any, error) {
		// Other callers share this placement, so the first caller's leaving must not end it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), PlacementTimeout)
		defer cancel()
		return m.grow(ctx, app, region, known, cause)
	})
	return hosts.([]string), err
}

func (m *Market) grow(ctx context.Context, app, region string, known int, cause *machine.WakeCause) (hosts []string, err error) {
	order, allowed := m.OrderFor(app)
	order.Cause = cause
	if !slices.Contains(allowed, region) {
		return nil, machine.Errorf(machine.ErrPrecondition, "requests may not place %s in %s", app, region)
	}
	bids, partial := m.bids(ctx, region, order, isIdeal)
	all := m.countOnSilentHosts(app, bids)
	unwakeable := 0
	for _, bid := range bids {
		all += bid.Serving
		unwakeable += bid.NoRoomToWake
		if bid.Serving > 0 {
			hosts = append(hosts, bid.Host)
		}
	}
	if all > known {
		return hosts, nil
	}
	if limit := order.Config.Wake.WithDefaults().MaxMachines; all-unwakeable >= limit {
		return nil, machine.Errorf(machine.ErrPrecondition, "%s has its max_machines (%d) in %s", app, limit, region)
	}
	host, _, err := m.place(ctx, region, order, bids, partial)
	if err != nil {
		return nil, fmt.Errorf("place %s: %w", app, err)
	}
	return []string{host}, nil
}

// countOnSilentHosts counts, from gossip, the app's machines on hosts that made no offer.
// Those machines may well be running.
func (m *Market) countOnSilentHosts(app string, bids []cluster.Bid) (count int) {
	for _, listing := range Serving(m.hosts.Machines(app)) {
		silent := slices.ContainsFunc(bids, func(b cluster.Bid) bool { return b.Host == listing.Host && b.Rejection == noAnswer })
		if silent && !listing.Config.IsStandby() && !listing.Retired {
			count++
		}
	}
	return count
}
