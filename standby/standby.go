// Package standby decides when a host's standbys are promoted and demoted, and ends machines
// that were retired while the host was unreachable. The decision is a pure function, in
// decide.go. Failover favours availability: while a host is cut off, its machine and the standby
// may both run. Once the host is back, only one remains running. A standby with a volume is the
// exception: the volume's register decides, and the machine that it replaces never runs again.
package standby

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const tickInterval = 500 * time.Millisecond

// Cluster is what the watcher learns of other hosts.
type Cluster interface {
	Peer(name string) (cluster.Member, bool)
	Peers() []cluster.Member
	// Probe tries to reach a host from this node, and AskWitnesses from others.
	Probe(ctx context.Context, host string) cluster.Reachability
	AskWitnesses(ctx context.Context, host string) (cluster.Reachability, peer.Target)
}

// Host runs this host's machines.
type Host interface {
	Start(ctx context.Context, id string) error
	Stop(ctx context.Context, id string, how machine.Stop) error
	Update(ctx context.Context, id string, u machine.Update) (machine.Status, error)
	Destroy(ctx context.Context, id string, force bool) error
}

// Gates stand between requests and this host's machines.
type Gates interface {
	// Bench excludes a machine from routing and waking, or with false includes it again.
	// A standby is excluded until it is promoted.
	Bench(app, id string, excluded bool)
	// Drain returns when the machine has no request in flight, or ctx ends.
	Drain(ctx context.Context, app, id string)
}

// Warmer keeps warm standbys suspended.
type Warmer interface {
	Suspend(ctx context.Context, id string) error
	// Rewarm stops a standby, and has it booted again in the background.
	Rewarm(ctx context.Context, id string) error
}

// Mirrors has the volumes of the standbys that have one.
type Mirrors interface {
	// TakeOver makes a volume's mirror its primary, and the standby a machine like any other, for good.
	TakeOver(ctx context.Context, volumeID string) error
}

// Options configures a Watcher.
type Options struct {
	// Name is this host's name.
	Name    string
	Cluster Cluster
	Host    Host
	Gates   Gates
	// Warmer may be nil, and then a warm standby is stopped like any other.
	Warmer Warmer
	// Mirrors may be nil, and then no standby with a volume is ever promoted.
	Mirrors Mirrors
	Logger  *slog.Logger
}

// Watcher manages one host's standbys and retired machines. It is safe for concurrent use.
type Watcher struct {
	opts   Options
	epoch  time.Time
	ctx    context.Context
	tasks  *tasks.Group
	probes singleflight.Group

	mu sync.Mutex // guards the rest
	// apps holds the machines of each app that has a standby or a retired machine on this host.
	apps   map[string][]cluster.Listing
	states map[string]*machineState
	hosts  map[string]hostHistory
}

// machineState is the watcher's state for one of this host's machines.
type machineState struct {
	promotion
	// startedVersion is the version that the watcher has started since the last promotion.
	startedVersion string
	// served is set from a promotion until the standby's run has ended.
	served bool
	// retiredAt is when the watcher first found the machine retired.
	retiredAt time.Duration
	// refusal is why the standby's mirror last failed to take over, so that the log has that once.
	refusal string
	// cancel, if set, cancels the operation that is under way.
	cancel context.CancelFunc
}

// New returns a Watcher, which acts on requests at once, and by itself after Start.
func New(opts Options) *Watcher {
	w := &Watcher{
		opts:   opts,
		epoch:  time.Now().Add(-time.Second),
		apps:   map[string][]cluster.Listing{},
		states: map[string]*machineState{},
		hosts:  map[string]hostHistory{},
	}
	w.tasks, w.ctx = tasks.NewGroup()
	return w
}

// Start begins the loop. The view should be as complete as it can be.
func (w *Watcher) Start() {
	w.tasks.Go(func() {
		ticker := time.NewTicker(tickInterval)
		defer ticker.Stop()
		for {
			w.tick()
			select {
			case <-ticker.C:
			case <-w.ctx.Done():
				return
			}
		}
	})
}

// Close ends the watcher's work, and leaves machines as they are.
func (w *Watcher) Close() { w.tasks.Close() }

func (w *Watcher) now() time.Duration { return time.Since(w.epoch) }

// SetMachines takes all of an app's machines from the view. It does not block.
func (w *Watcher) SetMachines(app string, machines []cluster.Listing) {
	isWatched := slices.ContainsFunc(machines, func(m cluster.Listing) bool {
		return m.Host == w.opts.Name && (m.Config.IsStandby() || m.Retired)
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, old := range w.apps[app] {
		if i := slices.IndexFunc(machines, func(m cluster.Listing) bool { return m.ID == old.ID }); i < 0 {
			w.forgetLocked(old)
		} else if !isWatched {
			w.forgetLocked(machines[i])
		}
	}
	w.apps[app] = machines
	if !isWatched {
		delete(w.apps, app)
	}
}

// Failover is called for a request whose edge has lost an app's machines. It returns once this
// host has probed their hosts itself, and has promoted the app's standbys if they are needed.
// It boots no machine, since the request will. The probes go on if ctx ends, for the next request.
func (w *Watcher) Failover(ctx context.Context, app string) {
	checked := w.probes.DoChan("app/"+app, func() (any, error) {
		w.mu.Lock()
		hosts := w.hostsToProbeLocked(app, func(p *machineState, _ cluster.Listing) bool { return !p.promoted })
		witnesses := w.witnessesForLocked(app)
		w.mu.Unlock()
		unanswered := time.AfterFunc(peer.BeatInterval, func() { w.resumeWarmStandbys(app) })
		w.probeAll(hosts, witnesses)
		unanswered.Stop()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.reconcileLocked(app, true)
		return nil, nil
	})
	select {
	case <-checked:
	case <-ctx.Done():
	}
}

// Suspect is called when a mirror on this host has stopped hearing from its primary. It does not wait for
// gossip, and has the mirror take over if a witness cannot reach the primary's host either.
func (w *Watcher) Suspect(app string) {
	w.mu.Lock()
	hosts := w.hostsToProbeLocked(app, func(_ *machineState, primary cluster.Listing) bool { return len(primary.Config.Mounts) > 0 })
	w.mu.Unlock()
	w.probeAll(hosts, allWitnesses)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.apps[app] {
		if m.Host != w.opts.Name || !m.Config.IsMirrorStandby() {
			continue
		}
		primaries := w.primariesLocked(m, w.apps[app])
		for i := range primaries {
			primaries[i].host.alive = false
		}
		w.reconcileMirrorLocked(m, primaries, false)
	}
}

// resumeWarmStandbys resumes an app's warm standbys while their primaries' hosts are still being
// probed. They get no request unless they are promoted, and are otherwise suspended again.
func (w *Watcher) resumeWarmStandbys(app string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.apps[app] {
		if m.Host == w.opts.Name && m.Config.IsWarmStandby() && m.State == machine.Suspended {
			w.startTaskLocked(m, w.stateLocked(m), func(ctx context.Context) error { return w.opts.Host.Start(ctx, m.ID) })
		}
	}
}

// tick reconciles every app. It probes only the hosts whose state could change a decision.
func (w *Watcher) tick() {
	var hosts []string
	w.mu.Lock()
	for app, machines := range w.apps {
		hosts = append(hosts, w.hostsToProbeLocked(app, func(p *machineState, primary cluster.Listing) bool {
			return p.promoted || !w.alive(primary.Host) && (len(primary.Config.Mounts) > 0 || w.mustRun(primary, machines))
		})...)
	}
	w.mu.Unlock()
	w.probeAll(hosts, allWitnesses)
	w.mu.Lock()
	defer w.mu.Unlock()
	for app := range w.apps {
		w.reconcileLocked(app, false)
	}
}

func (w *Watcher) alive(host string) bool {
	p, _ := w.opts.Cluster.Peer(host)
	return p.Alive
}
