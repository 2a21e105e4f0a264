package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
	"rouse/wakeup"
)

const (
	callOffer = peer.Method[cluster.Order, cluster.Offer]("/v1/fleet/offer")
	callTake  = peer.Method[cluster.Order, string]("/v1/fleet/take")
	callWake  = peer.Method[wakeup.BackgroundWake, *wakeRefused]("/v1/fleet/wake")
	callGrow  = peer.Method[growRequest, []string]("/v1/fleet/grow")
)

// Offer implements wakeup.Hosts.
func (f *Fleet) Offer(ctx context.Context, host string, order cluster.Order) (cluster.Offer, error) {
	ctx, cancel := f.QuickCall(ctx, host)
	defer cancel()
	return call(ctx, f, host, callOffer, f.offerHere, order)
}

// ImageArch lets the market choose among hosts with different CPUs.
func (f *Fleet) ImageArch(ctx context.Context, app, image string) string {
	return f.Host.ImageArch(ctx, app, image)
}

func (f *Fleet) offerHere(_ context.Context, order cluster.Order) (cluster.Offer, error) {
	return f.Host.Offer(order), nil
}

// Take implements wakeup.Hosts. It sets no deadline, since each step on the host has its own.
func (f *Fleet) Take(ctx context.Context, host string, order cluster.Order) (string, error) {
	order.AppLifetime = cmp.Or(order.AppLifetime, f.LifetimeOf(order.App))
	return call(ctx, f, host, callTake, f.takeHere, order)
}

func (f *Fleet) takeHere(_ context.Context, order cluster.Order) (string, error) {
	status, err := f.Host.Create(order)
	if err != nil && !errors.Is(err, machine.ErrLaunch) { // a failed launch shows in the machine's state and events
		return "", err
	}
	if order.Cause != nil {
		f.Gates.SetPlacementCause(status.ID, *order.Cause)
	}
	return status.ID, nil
}

// wakeRefused answers a background wake that the gate refused. No visitor waits for such
// a wake, so the answer has only the gate's standing, and no code or message.
type wakeRefused struct {
	Standing wakeup.Standing `json:"standing"`
}

// Wake implements wakeup.Cluster.
func (f *Fleet) Wake(ctx context.Context, host string, wake wakeup.BackgroundWake) (*wakeup.Refusal, error) {
	refused, err := call(ctx, f, host, callWake, f.wakeHere, wake)
	if refused == nil {
		return nil, err
	}
	return &wakeup.Refusal{Standing: refused.Standing}, err
}

func (f *Fleet) wakeHere(ctx context.Context, wake wakeup.BackgroundWake) (*wakeRefused, error) {
	refusal := wakeup.NoMachine(wake.App)
	if route := f.Router.Route(wake.App); route != nil {
		refusal = route.Wake(ctx, wake)
	}
	if refusal == nil {
		return nil, nil
	}
	return &wakeRefused{Standing: refusal.Standing}, nil
}

// growRequest asks a broker for one more machine of an app. Known is how many the caller sees in the region.
type growRequest struct {
	App    string `json:"app"`
	Region string `json:"region"`
	Known  int    `json:"known"`
	// Cause is missing from an edge of release 1.0.0.
	Cause *machine.WakeCause `json:"cause,omitempty"`
}

// Grow implements wakeup.Cluster.
func (f *Fleet) Grow(ctx context.Context, app, region string, known int) error {
	return f.GrowFor(ctx, app, region, known, nil)
}

var _ wakeup.TracingCluster = (*Fleet)(nil)

// GrowFor implements wakeup.TracingCluster.
func (f *Fleet) GrowFor(ctx context.Context, app, region string, known int, cause *machine.WakeCause) error {
	err := machine.Errorf(machine.ErrNoRoom, "no host in %s answers", region)
	for _, broker := range f.brokers(app, region) {
		var hosts []string
		hosts, err = call(ctx, f, broker.Name, callGrow, f.growHere, growRequest{app, region, known, cause})
		if !errors.Is(err, machine.ErrUnreachable) {
			f.Refresh(ctx, hosts...)
			break
		}
	}
	return err
}

func (f *Fleet) growHere(ctx context.Context, g growRequest) ([]string, error) {
	return f.Market.GrowFor(ctx, g.App, g.Region, g.Known, g.Cause)
}

// brokers returns a region's live hosts in the order in which they are asked to place the app.
// Every edge computes the same order, so requests at many edges cause one placement.
func (f *Fleet) brokers(app, region string) []cluster.Member {
	return f.byHash(app, func(p cluster.Member) bool { return p.Host && p.Region == region })
}

// Orders implements proxy.Records: it reports whether this edge is the one to order a host
// name's certificate. Each failure passes the job to the next edge.
func (f *Fleet) Orders(hostname string, failures int) bool {
	isWildcard := strings.HasPrefix(hostname, "*")
	edges := f.byHash(hostname, func(p cluster.Member) bool { return p.HTTPS != "" && !p.Leaving && (p.OrdersWildcards || !isWildcard) })
	return len(edges) > 0 && edges[failures%len(edges)].Name == f.Self
}

// byHash returns the wanted live nodes in rendezvous order for subject.
func (f *Fleet) byHash(subject string, wanted func(cluster.Member) bool) []cluster.Member {
	peers := f.Nearest(wanted)
	hashes := make(map[string]uint64, len(peers))
	for _, p := range peers {
		hashes[p.Name] = cluster.RendezvousHash(subject, p.Name)
	}
	slices.SortFunc(peers, func(a, b cluster.Member) int { return cmp.Compare(hashes[a.Name], hashes[b.Name]) })
	return peers
}

// WakeWith wakes in the background the apps that app names in its wake_with.
func (f *Fleet) WakeWith(app string, others []string) {
	for _, other := range others {
		if route := f.Router.Route(other); route != nil && other != app {
			route.WakeFor(app)
		}
	}
}
