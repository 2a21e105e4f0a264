// Package market places new machines. It asks a region's hosts for offers, ranks those into
// bids, and sends the order to the best. An order is filled at once or cancelled, and is never pending.
package market

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// PlacementTimeout bounds a placement, which may have to fetch and unpack a large image.
const PlacementTimeout = 15 * time.Minute

const (
	// An offer reserves nothing, so concurrent orders could all choose one host. A host
	// therefore cancels an order once it has filled orderSlack others since its offer, and
	// the market asks for offers again. After limitedRounds, the order has no such limit.
	orderSlack    = 2
	limitedRounds = 4
)

// Hosts is the cluster, as a market sees it.
type Hosts interface {
	Peers() []cluster.Member
	// Machines returns an app's machines as gossip lists them, oldest first.
	Machines(app string) []cluster.Listing
	Offer(ctx context.Context, host string, order cluster.Order) (cluster.Offer, error)
	// Take has a host fill an order, and returns the machine's id.
	Take(ctx context.Context, host string, order cluster.Order) (string, error)
}

// Market places machines on the hosts of a cluster.
type Market struct {
	hosts   Hosts
	placing singleflight.Group
}

// New returns a Market, which is safe for concurrent use.
func New(hosts Hosts) *Market { return &Market{hosts: hosts} }

// Place fills an order in a region, and returns the host and the machine's id.
// It fails with ErrNoRoom, and each host's reason, if no host takes the order.
func (m *Market) Place(ctx context.Context, region string, order cluster.Order) (host, id string, err error) {
	bids, partial := m.bids(ctx, region, order, isIdeal)
	return m.place(ctx, region, order, bids, partial)
}

// place is Place with the first bids. partial is set if some hosts have not been asked.
func (m *Market) place(
	ctx context.Context, region string, order cluster.Order, bids []cluster.Bid, partial bool,
) (host, id string, err error) {
	for round := 1; ; round++ {
		if slices.ContainsFunc(bids, func(b cluster.Bid) bool { return b.NameTaken }) {
			return "", "", machine.Errorf(machine.ErrNameTaken, "app %s already has a machine named %s", order.App, order.Name)
		}
		host, id, err = m.takeBest(ctx, region, order, bids, round <= limitedRounds)
		enough := isIdeal
		if errors.Is(err, machine.ErrNoRoom) && partial { // the room that was offered has gone, and other hosts may have some
			enough = func(cluster.Offer) bool { return false }
		} else if !errors.Is(err, machine.ErrOutbid) {
			return host, id, err
		}
		bids, partial = m.bids(ctx, region, order, enough)
	}
}

// takeBest goes down the bids for as long as hosts certainly did not take the
// order. With limited, a host whose offer is out of date ends the round.
func (m *Market) takeBest(
	ctx context.Context, region string, order cluster.Order, bids []cluster.Bid, limited bool,
) (host, id string, err error) {
	rejections := make([]string, len(bids))
	for i, bid := range bids {
		rejections[i] = bid.Host + " " + bid.Rejection
		if bid.Rejection != "" {
			continue
		}
		if limited && len(bids) > 1 {
			order.Limit = bid.OrdersFilled + orderSlack
		}
		switch id, err := m.hosts.Take(ctx, bid.Host, order); {
		case errors.Is(err, machine.ErrNoRoom):
			rejections[i] = cluster.RejectionIn(err, bid.Host)
		case errors.Is(err, machine.ErrUnreachable):
			rejections[i] = bid.Host + " " + noAnswer
		default:
			return bid.Host, id, err
		}
	}
	if len(bids) == 0 {
		return "", "", m.unknownRegion(region)
	}
	slices.Sort(rejections)
	return "", "", machine.Errorf(machine.ErrNoRoom, "could not reserve resource for machine in %s, which needs %s: %s",
		region, order.Config.Guest.Needs(), strings.Join(rejections, "; "))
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
	known := strings.Join(slices.Sorted(maps.Keys(regions)), ", ")
	return machine.Errorf(machine.ErrNoRoom, "no host is in region %q: the hosts are in %s", region, known)
}
