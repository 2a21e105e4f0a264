package fleet

// This file decides that an app's lifetime is over. Destroying it cannot be undone, and waiting costs
// only disk, so every doubt is a reason to wait.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	// livesInterval is the shortest pause between two searches for apps whose lifetimes are over.
	livesInterval = time.Second
	// startGrace is how long a node that has just started distrusts its clock, unless the lifetime is shorter.
	startGrace = 10 * time.Minute
	// deployGrace is how far past its expiry a deploy under way keeps an app. A killed deploy never ends.
	deployGrace = time.Hour
	// clockSlack is how much older than its app a machine or a volume may seem to be.
	clockSlack = 5 * time.Minute
)

const callIsDue = peer.Method[Life, bool]("/v1/fleet/is-due")

// Life names one renewal of one app. A later app of the same name has another.
type Life struct {
	App     string `json:"app"`
	AppID   string `json:"app_id"`
	Renewal string `json:"renewal"`
}

// lifeTimers times each Life on the monotonic clock, which no wrong date affects. The zero value is ready.
type lifeTimers struct {
	mu sync.Mutex
	// ends is nil until the first update.
	ends map[Life]time.Time
}

// update starts a timer for each new life, and drops those of the others. A life that the first update
// has may be of any age, so it gets only startGrace.
func (l *lifeTimers) update(lives map[Life]time.Duration, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ends := make(map[Life]time.Time, len(lives))
	for life, lifetime := range lives {
		end, known := l.ends[life]
		switch {
		case known:
		case l.ends == nil:
			end = now.Add(min(lifetime, startGrace))
		default:
			end = now.Add(lifetime)
		}
		ends[life] = end
	}
	l.ends = ends
}

func (l *lifeTimers) hasRunOut(life Life, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	end, known := l.ends[life]
	return known && !now.Before(end)
}

// ExpiryOf returns an app's expiry, if it has one.
func (f *Fleet) ExpiryOf(app cluster.App) (_ cluster.Expiry, expires bool) {
	if app.Lifetime == 0 {
		return cluster.Expiry{}, false
	}
	return cluster.ExpiryOf(app, f.Releases(app.Name))
}

// LifetimeOf returns zero for an app that does not expire, or does not exist.
func (f *Fleet) LifetimeOf(name string) machine.Duration {
	app, _ := f.App(name)
	expiry, _ := f.ExpiryOf(app)
	return expiry.Lifetime
}

// TimeLives starts the timers of new lives, and returns the lives that are over and that this node is to end.
// Every node has to call it again after the pause that it returns, since each is asked before an app goes.
func (f *Fleet) TimeLives() (due []Life, pause time.Duration) {
	lives := map[Life]time.Duration{}
	apps := f.Apps()
	for _, app := range apps {
		if expiry, expires := f.ExpiryOf(app); expires {
			lives[Life{app.Name, app.ID, expiry.Renewal}] = expiry.Lifetime.Std()
		}
	}
	f.lives.update(lives, time.Now())
	for life := range lives {
		if !f.IsDue(life) {
			continue
		}
		if nodes := f.byHash(life.AppID, func(p cluster.Member) bool { return p.ExpiresApps }); len(nodes) > 0 && nodes[0].Name == f.Self {
			due = append(due, life)
		}
	}
	return due, pauseAfterSearch(livesInterval, len(apps))
}

// IsDue reports whether, as far as this node knows, a life is still its app's and is over by both of the node's clocks.
func (f *Fleet) IsDue(life Life) bool {
	now := time.Now()
	if !f.lives.hasRunOut(life, now) {
		return false
	}
	app, err := f.App(life.App)
	if err != nil || app.ID != life.AppID {
		return false
	}
	expiry, expires := f.ExpiryOf(app)
	if expiry.Deploying {
		expiry.At = expiry.At.Add(deployGrace)
	}
	return expires && expiry.Renewal == life.Renewal && !now.Before(expiry.At)
}

func (f *Fleet) isDueHere(_ context.Context, life Life) (bool, error) { return f.IsDue(life), nil }

// ConfirmDue reports whether every node of the cluster holds a life to be over. It fails if one cannot be
// asked, since that node may have a renewal, or a later app of the same name. A node of release 1.0.0 is
// only asked for its records.
func (f *Fleet) ConfirmDue(ctx context.Context, life Life) (bool, error) {
	errNotYet := errors.New("not yet")
	asked := f.Peers()
	if !f.KnowsAllNodes() {
		return false, machine.Errorf(machine.ErrUnreachable, "this node has not heard from all others since it started")
	}
	for _, node := range asked {
		if _, err := f.Reach(node.Name); err != nil {
			return false, err
		}
	}
	errs := tasks.Each(asked, func(node cluster.Member) error {
		ctx, cancel := f.QuickCall(ctx, node.Name)
		defer cancel()
		if err := f.CatchUp(ctx, node.Name); err != nil || !node.ExpiresApps {
			return err
		}
		due, err := call(ctx, f, node.Name, callIsDue, f.isDueHere, life)
		if err == nil && !due {
			return errNotYet
		}
		return err
	})
	if err := errors.Join(errs...); errors.Is(err, errNotYet) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	isUnasked := func(p cluster.Member) bool {
		return !slices.ContainsFunc(asked, func(a cluster.Member) bool { return a.Name == p.Name })
	}
	if slices.ContainsFunc(f.Peers(), isUnasked) || !f.IsDue(life) {
		return false, nil
	}
	app, err := f.App(life.App)
	if err == nil {
		err = checkNothingOlder(app, f.Machines(app.Name), f.Volumes(app.Name))
	}
	return err == nil, err
}

// checkNothingOlder fails if an app has a machine or a volume from before it was made. That belonged to
// another app of the same name, as on the other side of a partition.
func checkNothingOlder(app cluster.App, machines []cluster.Listing, volumes []machine.Volume) error {
	began := app.CreatedAt.Add(-clockSlack)
	for _, m := range machines {
		if m.CreatedAt.Before(began) {
			return fmt.Errorf("machine %s is older than the app", m.ID)
		}
	}
	for _, v := range volumes {
		if v.CreatedAt.Before(began) {
			return fmt.Errorf("volume %s is older than the app", v.ID)
		}
	}
	return nil
}
