package standby

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"rouse/internal/model/cluster"
)

// probeTTL is how long a probe's result is reused, so that requests which come together share it.
const probeTTL = 100 * time.Millisecond

// witnessWait says which witnesses a probe waits for.
type witnessWait string

const (
	allWitnesses witnessWait = "all"
	// nearWitnesses are those that answer before this host's own probe has timed out. They are enough
	// for a warm standby, which is there to be quick, and whose promotion in error costs no boot.
	nearWitnesses witnessWait = "near"
)

// witnessesForLocked returns which witnesses a request for an app's standbys waits for.
func (w *Watcher) witnessesForLocked(app string) witnessWait {
	for _, m := range w.apps[app] {
		if m.Host == w.opts.Name && m.Config.IsStandby() && !m.Config.IsWarmStandby() {
			return allWitnesses
		}
	}
	return nearWitnesses
}

// hostsToProbeLocked returns the hosts of the primaries that an app's standbys on this host watch.
// wanted is given each standby's state and each of its primaries, and selects among them.
func (w *Watcher) hostsToProbeLocked(app string, wanted func(*machineState, cluster.Listing) bool) (hosts []string) {
	machines := w.apps[app]
	for _, m := range machines {
		if m.Host != w.opts.Name || !m.Config.IsStandby() {
			continue
		}
		for _, primary := range primariesOf(m, machines) {
			if wanted(w.stateLocked(m), primary) {
				hosts = append(hosts, primary.Host)
			}
		}
	}
	return hosts
}

func primariesOf(standby cluster.Listing, machines []cluster.Listing) []cluster.Listing {
	return slices.DeleteFunc(slices.Clone(machines), func(m cluster.Listing) bool { return !slices.Contains(standby.Config.Standbys, m.ID) })
}

// probeAll returns when the hosts' histories are fresh. Every probe has a deadline.
func (w *Watcher) probeAll(hosts []string, witnesses witnessWait) {
	slices.Sort(hosts)
	var probes []<-chan singleflight.Result
	for _, host := range slices.Compact(hosts) {
		probes = append(probes, w.probes.DoChan(string(witnesses)+"/"+host, func() (any, error) {
			w.probe(host, witnesses)
			return nil, nil
		}))
	}
	for _, done := range probes {
		<-done
	}
}

// probe probes a host directly and through witnesses at once, and records the observation.
// It stops as soon as either reaches the host.
func (w *Watcher) probe(host string, witnesses witnessWait) {
	w.mu.Lock()
	last := w.hosts[host]
	fresh := w.now()-last.observedAt < probeTTL && (witnesses == nearWitnesses || last.witnesses == allWitnesses)
	w.mu.Unlock()
	if fresh || !w.tasks.Enter() {
		return
	}
	defer w.tasks.Leave()
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	var s observation
	var asking sync.WaitGroup
	asking.Go(func() {
		s.witness, _ = w.opts.Cluster.AskWitnesses(ctx, host)
		if s.witness == cluster.Reached {
			cancel()
		}
	})
	s.direct = w.opts.Cluster.Probe(ctx, host)
	if s.direct == cluster.Reached || s.direct == cluster.TimedOut && witnesses == nearWitnesses {
		cancel()
	}
	asking.Wait()
	node, _ := w.opts.Cluster.Peer(host)
	s.alive = node.Alive
	s.twoNodes = len(w.opts.Cluster.Peers()) == 2
	if node.Leaving {
		s.sinceLeaving = time.Since(node.HeardAt)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	history := w.hosts[host].with(s, w.now())
	history.witnesses = witnesses
	w.hosts[host] = history
}
