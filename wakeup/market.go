package wakeup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/singleflight"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	// An order holds while its host has taken fewer than orderSlack others since
	// its offer. After limitedRounds of being outbid, it has no limit.
	orderSlack    = 2
	limitedRounds = 4
)

// Hosts is the cluster, as a market sees it.
type Hosts interface {
	Peers() []cluster.Member
	// Machines returns an app's machines from the view, oldest first.
	Machines(app string) []cluster.Listing
	Offer(ctx context.Context, host string, order cluster.Order) (cluster.Offer, error)
	// Take has a host fill an order, and returns the machine's id.
	Take(ctx context.Context, host string, order cluster.Order) (string, error)
}

// Market places machines. An order is filled at once or cancelled: nothing is
// ever pending.
type Market struct {
	hosts   Hosts
	placing singleflight.Group
}

// NewMarket returns a Market, which is safe for concurrent use.
func NewMarket(hosts Hosts) *Market { return &Market{hosts: hosts} }

// Place fills an order in a region, and returns the host and the machine's id.
// It fails with ErrNoRoom, and what each host lacked, if none takes it.
func (m *Market) Place(ctx context.Context, region string, order cluster.Order) (host, id string, err error) {
	bids, partial := m.bids(ctx, region, order, isIdeal)
	return m.place(ctx, region, order, bids, partial)
}

func (m *Market) place(ctx context.Context, region string, order cluster.Order, bids []cluster.Bid, partial bool) (host, id string, err error) {
	for round := 1; ; round++ {
		if slices.ContainsFunc(bids, func(b cluster.Bid) bool { return b.NameTaken }) {
			return "", "", machine.Errorf(machine.ErrNameTaken, "app %s already has a machine named %s", order.App, order.Name)
		}
		host, id, err = m.takeBest(ctx, region, order, bids, round <= limitedRounds)
		enough := isIdeal
		if errors.Is(err, machine.ErrNoRoom) && partial { // the room that was offered has gone, and others may have some
			enough = func(cluster.Offer) bool { return false }
		} else if !errors.Is(err, machine.ErrOutbid) {
			return host, id, err
		}
		bids, partial = m.bids(ctx, region, order, enough)
	}
}

// takeBest goes down the bids for as long as hosts certainly did not take the
// order. With limited, a host whose offer is out of date ends the round.
func (m *Market) takeBest(ctx context.Context, region string, order cluster.Order, bids []cluster.Bid, limited bool) (host, id string, err error) {
	lacked := make([]string, len(bids))
	for i, bid := range bids {
		lacked[i] = bid.Host + " " + bid.Rejection
		if bid.Rejection != "" {
			continue
		}
		if limited && len(bids) > 1 {
			order.Limit = bid.OrdersFilled + orderSlack
		}
		switch id, err := m.hosts.Take(ctx, bid.Host, order); {
		case errors.Is(err, machine.ErrNoRoom):
			lacked[i] = cluster.RejectionIn(err, bid.Host)
		case errors.Is(err, machine.ErrUnreachable):
			lacked[i] = bid.Host + " " + noAnswer
		default:
			return bid.Host, id, err
		}
	}
	if len(bids) == 0 {
		return "", "", m.unknownRegion(region)
	}
	slices.Sort(lacked)
	return "", "", machine.Errorf(machine.ErrNoRoom, "could not reserve resource for machine in %s, which needs %s: %s",
		region, order.Config.Guest.Needs(), strings.Join(lacked, "; "))
}

func (m *Market) unknownRegion(region string) error {
	regions := map[string]bool{}
	for _, p := range m.hosts.Peers() {
		if p.Host {
			regions[p.Region] = true
		}
	}
	if len(regions) == 0 {
		return machine.Errorf(machine.ErrNoRoom, "no host is in region %q: no node has the host role", region)
	}
	return machine.Errorf(machine.ErrNoRoom, "no host is in region %q: the hosts are in %s", region, strings.Join(slices.Sorted(maps.Keys(regions)), ", "))
}

// OrderFor returns the order that a request would place for an app, and the
// regions where it may. There are none for an app that takes no requests.
func (m *Market) OrderFor(app string) (cluster.Order, []string) {
	machines := slices.DeleteFunc(Serving(m.hosts.Machines(app)), func(m cluster.Listing) bool { return m.Retired })
	if len(machines) == 0 {
		return cluster.Order{}, nil
	}
	model := TemplateOf(machines)
	return cluster.Order{App: app, Config: model.Config.WithoutStandbys(), Secrets: model.Secrets, Launch: true, OnDemand: true}, AllowedRegions(machines)
}

// Grow is the broker's side of Cluster.Grow, and returns the hosts that have the
// app's machines in the region. Every edge asks the same broker, which places one
// machine at a time and counts by the hosts' own word, so many edges that miss
// the same machine get one.
func (m *Market) Grow(ctx context.Context, app, region string, known int) ([]string, error) {
	hosts, err, _ := m.placing.Do(app+"/"+region, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), PlacementTimeout) // others share it
		defer cancel()
		return m.grow(ctx, app, region, known)
	})
	return hosts.([]string), err
}

func (m *Market) grow(ctx context.Context, app, region string, known int) (hosts []string, err error) {
	order, allowed := m.OrderFor(app)
	if !slices.Contains(allowed, region) {
		return nil, machine.Errorf(machine.ErrPrecondition, "requests may not place %s in %s", app, region)
	}
	bids, partial := m.bids(ctx, region, order, isIdeal)
	all := 0
	stranded := 0
	for _, bid := range bids {
		all = all + bid.Serving
		stranded = stranded + bid.NoRoomToWake
		if bid.Serving > 0 {
			hosts = append(hosts, bid.Host)
		}
	}
	for _, listing := range Serving(m.hosts.Machines(app)) { // a silent host's machines may well be running
		if !listing.Config.IsStandby() && !listing.Retired &&
			slices.ContainsFunc(bids, func(b cluster.Bid) bool { return b.Host == listing.Host && b.Rejection == noAnswer }) {
			all++
		}
	}
	if all > known {
		return hosts, nil
	}
	if limit := order.Config.Wake.WithDefaults().MaxMachines; all-stranded >= limit {
		return nil, machine.Errorf(machine.ErrPrecondition, "%s has its max_machines (%d) in %s", app, limit, region)
	}
	host, _, err := m.place(ctx, region, order, bids, partial)
	if err != nil {
		return nil, fmt.Errorf("place %s: %w", app, err)
	}
	return []string{host}, nil
}
