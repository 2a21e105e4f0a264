package standby

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"rouse/internal/model/cluster"
)

// freshFor is how long a look at a host stands. Requests that come together share it.
const freshFor = 100 * time.Millisecond

// hostsToCheckLocked returns the hosts of the primaries that an app's standbys here
// watch, where wanted says so.
func (w *Watcher) hostsToCheckLocked(app string, wanted func(*post, cluster.Listing) bool) (hosts []string) {
	machines := w.apps[app]
	for _, m := range machines {
		if m.Host != w.opts.Name || !m.Config.IsStandby() {
			continue
		}
		for _, primary := range watchedBy(m, machines) {
			if wanted(w.postLocked(m), primary) {
				hosts = append(hosts, primary.Host)
			}
		}
	}
	return hosts
}

func watchedBy(standby cluster.Listing, machines []cluster.Listing) []cluster.Listing {
	return slices.DeleteFunc(slices.Clone(machines), func(m cluster.Listing) bool { return !slices.Contains(standby.Config.Standbys, m.ID) })
}

// lookAt returns when the hosts' histories are fresh. Every probe has a deadline.
func (w *Watcher) lookAt(hosts []string) {
	slices.Sort(hosts)
	var looks []<-chan singleflight.Result
	for _, host := range slices.Compact(hosts) {
		looks = append(looks, w.looking.DoChan(host, func() (any, error) {
			w.look(host)
			return nil, nil
		}))
	}
	for _, done := range looks {
		<-done
	}
}

// look probes a host directly and through witnesses at once, and stops at the first
// that reaches it.
func (w *Watcher) look(host string) {
	w.mu.Lock()
	fresh := w.now()-w.hosts[host].at < freshFor
	w.mu.Unlock()
	if fresh || !w.tasks.Enter() {
		return
	}
	defer w.tasks.Leave()
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	var s sighting
	var asking sync.WaitGroup
	asking.Go(func() {
		s.witness, _ = w.opts.Cluster.AskWitnesses(ctx, host)
		if s.witness == cluster.Reached {
			cancel()
		}
	})
	s.direct = w.opts.Cluster.Probe(ctx, host)
	if s.direct == cluster.Reached {
		cancel()
	}
	asking.Wait()
	node, _ := w.opts.Cluster.Peer(host)
	s.alive, s.pair = node.Alive, len(w.opts.Cluster.Peers()) == 2
	if node.Leaving {
		s.leftAgo = time.Since(node.HeardAt)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hosts[host] = w.hosts[host].with(s, w.now())
}
