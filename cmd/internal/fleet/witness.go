package fleet

import (
	"context"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

const (
	callProbe    = peer.Method[string, cluster.Reachability]("/v1/fleet/probe")
	maxWitnesses = 3
	// witnessTime is how long a witness gets for a probe and a new connection, round trips aside.
	witnessTime = 400 * time.Millisecond
	// witnessGrace is how long the other witnesses get once one has had no answer from the host.
	witnessGrace = 100 * time.Millisecond
)

// Probe tries to reach a host from this node.
func (f *Fleet) Probe(ctx context.Context, host string) cluster.Reachability {
	p, known := f.Peer(host)
	if host == f.Self {
		return cluster.Reached
	}
	if !known || f.Control == nil {
		return cluster.NotTried
	}
	return f.Key.Probe(ctx, f.Bind, peer.TargetOf(&p.Node), lastKnown(p.RoundTrip), p.Leaving)
}

// lastKnown caps a round trip, so that a host that was never measured counts as across the world.
func lastKnown(roundTrip time.Duration) time.Duration { return min(roundTrip, 600*time.Millisecond) }

func (f *Fleet) probeHere(ctx context.Context, host string) (cluster.Reachability, error) {
	return f.Probe(ctx, host), nil
}

// AskWitnesses has the nearest few other nodes probe a host. If one of them reaches the host,
// AskWitnesses returns that witness's address.
func (f *Fleet) AskWitnesses(ctx context.Context, host string) (reach cluster.Reachability, witness peer.Target) {
	lost, _ := f.Peer(host)
	witnesses := f.Nearest(func(p cluster.Member) bool { return p.Name != f.Self && p.Name != host })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var mu sync.Mutex
	tasks.Each(witnesses[:min(len(witnesses), maxWitnesses)], func(p cluster.Member) error {
		ctx, done := context.WithTimeout(ctx, witnessTime+5*lastKnown(p.RoundTrip)+2*lastKnown(lost.RoundTrip))
		defer done()
		got, err := call(ctx, f, p.Name, callProbe, f.probeHere, host)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil, got == cluster.NotTried, reach == cluster.Reached:
		case got == cluster.TimedOut:
			reach = got
			time.AfterFunc(witnessGrace, cancel)
		default:
			reach = got
			witness = peer.TargetOf(&p.Node)
			cancel()
		}
		return err
	})
	return reach, witness
}

// Locate returns a node's address, even if the node seems down from here.
func (f *Fleet) Locate(name string) (peer.Target, bool) {
	p, known := f.Peer(name)
	return peer.TargetOf(&p.Node), known
}
