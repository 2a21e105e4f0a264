package wakeup

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"rouse/internal/model/cluster"
)

// shortlist is how many hosts are asked at once.
const shortlist = 32

const noAnswer = "does not answer"

// Bids asks a region's hosts for offers, and ranks them. It asks all that have the app, and
// the others a shortlist at a time until one has room, so an order costs no more in a
// large region. An app's shortlists are always the same, so a machine that was placed too
// lately for the view is still counted.
func (m *Market) Bids(ctx context.Context, region string, order cluster.Order) []cluster.Bid {
	bids, _ := m.bids(ctx, region, order, isIdeal)
	return bids
}

// bids stops asking once an offer is enough, and reports whether that left a host out.
func (m *Market) bids(ctx context.Context, region string, order cluster.Order, enough func(cluster.Offer) bool) (_ []cluster.Bid, partial bool) {
	hosts, count := m.hostsToAsk(region, order.App)
	var offers []cluster.Offer
	for count += shortlist; len(hosts) > 0 && !slices.ContainsFunc(offers, enough); count = shortlist {
		count = min(count, len(hosts))
		offers = append(offers, m.ask(ctx, hosts[:count], order)...)
		hosts = hosts[count:]
	}
	return rank(offers, &order), len(hosts) > 0
}

// isIdeal reports whether no other host could beat an offer by much.
func isIdeal(o cluster.Offer) bool { return o.Rejection == "" && !o.Evicts && o.Siblings == 0 }

// hostsToAsk returns a region's hosts, and how many of the first have the app.
func (m *Market) hostsToAsk(region, app string) (hosts []cluster.Member, have int) {
	hosts = slices.DeleteFunc(m.hosts.Peers(), func(p cluster.Member) bool { return !p.Host || p.Region != region })
	if len(hosts) <= shortlist {
		return hosts, 0
	}
	lots := make(map[string]uint64, len(hosts))
	for _, host := range hosts {
		lots[host.Name] = cluster.RendezvousHash(app, host.Name) | 1
	}
	for _, listing := range m.hosts.Machines(app) {
		if lots[listing.Host] != 0 {
			lots[listing.Host] = 0
			have = have + 1
		}
	}
	slices.SortFunc(hosts, func(a, b cluster.Member) int { return cmp.Compare(lots[a.Name], lots[b.Name]) })
	return hosts, have
}

func (m *Market) ask(ctx context.Context, hosts []cluster.Member, order cluster.Order) []cluster.Offer {
	offers := make([]cluster.Offer, len(hosts))
	var asking errgroup.Group
	asking.SetLimit(shortlist)
	for i, host := range hosts {
		offers[i] = (cluster.Offer{Host: host.Name, Rejection: noAnswer})
		if !host.Alive {
			continue
		}
		asking.Go(func() error {
			offer, err := m.hosts.Offer(ctx, host.Name, order)
			switch {
			case err != nil:
				return nil
			case host.Cordoned:
				offer.Rejection = "is cordoned"
			case slices.Contains(order.ExcludeHosts, host.Name):
				offer.Rejection = "has a machine that the standby is to watch"
			}
			offers[i] = offer
			return nil
		})
	}
	_ = asking.Wait() // a failure shows in its offer
	return offers
}
