// Package fleet is what one node asks of another: offers, orders, wakes,
// placements, images and volumes. A call to the node itself is a function call.
package fleet

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"rouse/gossip"
	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
	"rouse/wakeup"
)

// Fleet is the cluster as one node uses it. It is safe for concurrent use once
// its fields are set, which the parts need it for first.
type Fleet struct {
	*gossip.Cluster
	// Self is the node's name.
	Self   string
	Host   *hostd.Host
	Gates  *wakeup.Gates
	Router *wakeup.Router
	Market *wakeup.Market
	// Control is nil on a node that stands alone.
	Control *peer.Control
	Key     *peer.Key
	// Bind is where the node's ports begin, in the mesh if it has one.
	Bind netip.AddrPort
}

// Serve has the node answer the others' calls.
func (f *Fleet) Serve() {
	callOffer.Serve(f.Control, f.offerHere)
	callTake.Serve(f.Control, f.takeHere)
	callWake.Serve(f.Control, f.wakeHere)
	callCatchUp.Serve(f.Control, f.catchUpHere)
	callProbe.Serve(f.Control, f.probeHere)
	callGrow.Serve(f.Control, f.growHere)
	callHasBlob.Serve(f.Control, f.hasBlobHere)
	callBlob.Serve(f.Control, f.sendBlob)
	callCreateVolume.Serve(f.Control, f.createVolumeHere)
	callExtendVolume.Serve(f.Control, f.extendVolumeHere)
	callDestroyVolume.Serve(f.Control, f.destroyVolumeHere)
}

// Reach returns the way to another node, unless that is known to be down.
func (f *Fleet) Reach(name string) (peer.Target, error) {
	p, known := f.Peer(name)
	if !known || !p.Alive {
		return peer.Target{}, machine.Errorf(machine.ErrUnreachable, "node %s cannot be reached: see `rouse hosts`", name)
	}
	return peer.TargetOf(&p.Node), nil
}

// Briefly bounds a call that a healthy node answers at once. It allows for a new
// connection.
func (f *Fleet) Briefly(ctx context.Context, name string) (context.Context, context.CancelFunc) {
	p, _ := f.Peer(name)
	return context.WithTimeout(ctx, 3*time.Second+4*min(p.RoundTrip, time.Second))
}

// Nearest returns the live nodes that pass a test, nearest first.
func (f *Fleet) Nearest(wanted func(cluster.Member) bool) []cluster.Member {
	peers := slices.DeleteFunc(f.Peers(), func(p cluster.Member) bool { return !p.Alive || !wanted(p) })
	slices.SortStableFunc(peers, func(a, b cluster.Member) int { return cmp.Compare(a.RoundTrip, b.RoundTrip) })
	return peers
}

// Refresh brings the view up to date with some nodes, as far as they answer.
// Gossip would do the same a moment later.
func (f *Fleet) Refresh(ctx context.Context, names ...string) {
	tasks.Each(names, func(name string) error {
		ctx, cancel := f.Briefly(ctx, name)
		defer cancel()
		return f.CatchUp(ctx, name)
	})
}

const callCatchUp = peer.Method[string, bool]("/v1/fleet/catch-up")

// TellEdges has the edges that answer Refresh their views of this node.
func (f *Fleet) TellEdges(ctx context.Context) {
	f.Refresh(ctx, f.Self)
	tasks.Each(f.Nearest(func(p cluster.Member) bool { return p.Edge && p.Name != f.Self }), func(edge cluster.Member) error {
		ctx, cancel := f.Briefly(ctx, edge.Name)
		defer cancel()
		_, err := ask(ctx, f, edge.Name, callCatchUp, f.catchUpHere, f.Self)
		return err
	})
}

func (f *Fleet) catchUpHere(ctx context.Context, with string) (bool, error) {
	return true, f.CatchUp(ctx, with)
}

// ask makes a call to a node, which may be this one.
func ask[Arg, Result any](
	ctx context.Context, f *Fleet, name string, method peer.Method[Arg, Result], here func(context.Context, Arg) (Result, error), arg Arg,
) (result Result, err error) {
	if name == f.Self {
		return here(ctx, arg)
	}
	to, err := f.Reach(name)
	if err != nil {
		return result, err
	}
	return method.Call(ctx, f.Control, to, arg)
}
