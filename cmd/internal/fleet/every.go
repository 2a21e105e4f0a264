package fleet

// This file is what a host does unasked for apps with every: it makes, updates and destroys its own
// machines, so that they follow the apps' records. everyplan.go decides.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	everyInterval = 500 * time.Millisecond
	// everyDelay is how long a step has to be due before it is taken. Gossip settles meanwhile, and an
	// app whose machines were destroyed for its deletion has gone.
	everyDelay = 2 * time.Second
	// A step that failed is tried again after a pause that doubles from everyDelay up to longestEveryRetry.
	longestEveryRetry = 30 * time.Second
	// regionPatience is how long a host leaves a region's machine to a better host that does not make it.
	regionPatience = time.Minute
	// everyDrainTimeout is how long a machine's requests get before its host destroys it.
	everyDrainTimeout = 5 * time.Minute
)

// dueStep is the progress of a step, for as long as the step is due.
type dueStep struct {
	since time.Time
	// busy has a token while the step is being taken, and guards the rest.
	busy      chan struct{}
	notBefore time.Time
	pause     time.Duration
	failure   string
}

// keepEveryMachines runs until ctx ends. It then waits for its steps, which the host's Close ends.
func (f *Fleet) keepEveryMachines(ctx context.Context) {
	if self, _ := f.Peer(f.Self); !self.Host {
		return
	}
	var taking sync.WaitGroup
	defer taking.Wait()
	var earlier map[everyStep]*dueStep
	for pause := everyInterval; tasks.Pause(ctx, pause); {
		apps, all := f.appsWithEvery()
		pause = pauseAfterSearch(everyInterval, all)
		due := map[everyStep]*dueStep{}
		for _, app := range apps {
			for _, step := range f.everyViewOf(app).steps() {
				due[step] = earlier[step]
				if due[step] == nil {
					due[step] = &dueStep{since: time.Now(), busy: make(chan struct{}, 1), notBefore: time.Now().Add(everyDelay), pause: everyDelay}
				}
				progress := due[step]
				taking.Go(func() { f.tryEveryStep(ctx, step, progress) })
			}
		}
		for step, progress := range earlier { // a create is not due while its machine is being made, and may yet fail
			if due[step] == nil && len(progress.busy) > 0 {
				due[step] = progress
			}
		}
		earlier = due
	}
}

// appsWithEvery returns the apps whose record, or whose machine on this host, has every. It also counts all apps.
func (f *Fleet) appsWithEvery() (apps []string, all int) {
	known := f.Apps()
	for _, app := range known {
		record := f.AppRecord(app.Name)
		if record != nil && slices.ContainsFunc(record.Groups, func(g cluster.Group) bool { return g.Config.Every() != "" }) {
			apps = append(apps, app.Name)
		}
	}
	for _, app := range f.Host.Apps() {
		if slices.ContainsFunc(f.Host.List(app), func(m machine.Status) bool { return isKeptByHost(m.Spec) }) {
			apps = append(apps, app)
		}
	}
	slices.Sort(apps)
	return slices.Compact(apps), len(known)
}

func (f *Fleet) everyViewOf(app string) *everyView {
	self, _ := f.Peer(f.Self)
	_, exists := f.AppID(app)
	secrets, _ := f.Secrets(app)
	return &everyView{
		now:      time.Now(),
		self:     self,
		peer:     f.Peer,
		app:      app,
		exists:   exists,
		record:   f.AppRecord(app),
		releases: f.Releases(app),
		secrets:  machine.SealedValues(secrets),
		own:      f.Host.List(app),
		listings: f.Machines(app),
	}
}

// tryEveryStep takes a step if its time has come, and nobody is taking it.
func (f *Fleet) tryEveryStep(ctx context.Context, step everyStep, progress *dueStep) {
	select {
	case progress.busy <- struct{}{}:
		defer func() { <-progress.busy }()
	default:
		return
	}
	if time.Now().Before(progress.notBefore) {
		return
	}
	err := f.takeEveryStep(ctx, step, progress.since)
	progress.notBefore = time.Now().Add(progress.pause)
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	if !errors.Is(err, machine.ErrNoRoom) { // a refusal costs nothing, and room may come at any moment
		progress.pause = min(2*progress.pause, longestEveryRetry)
	}
	if err.Error() != progress.failure {
		progress.failure = err.Error()
		f.Logger.Warn("a machine of an app with every is not as its record asks, and the host keeps trying",
			"app", step.app, "group", step.group, "action", step.action, "error", err)
	}
}

// takeEveryStep first catches up with the hosts that the decision rests on, and does nothing if the step is then no longer due.
func (f *Fleet) takeEveryStep(ctx context.Context, step everyStep, dueSince time.Time) (err error) {
	f.Refresh(ctx, f.everyWitnesses(step.app)...)
	view := f.everyViewOf(step.app)
	if !slices.Contains(view.steps(), step) {
		return nil
	}
	config, _ := view.config(step.group)
	withoutLease := machine.WithNonce(ctx, "") // so a machine that a deploy has leased meanwhile refuses
	switch step.action {
	case everyCreate:
		if config.Every() == machine.EveryRegion && f.leavesToBetterHost(ctx, step.app, config, dueSince) {
			return nil
		}
		order := everyOrder(step.app, config, f.Self)
		order.Secrets = view.deployedSecrets()
		_, err = f.takeHere(ctx, order)
	case everyUpdate:
		err = f.updateOwn(withoutLease, step.machine, machine.Update{Version: step.version, Config: config, Secrets: view.deployedSecrets()})
	case everyDestroy:
		err = f.destroyOwn(withoutLease, step.app, step.machine)
	}
	if err == nil {
		f.Logger.Info("a machine of an app with every now follows its record", "app", step.app, "group", step.group, "action", step.action)
	}
	return err
}

// everyWitnesses returns a few live hosts that have machines of an app, nearest first.
func (f *Fleet) everyWitnesses(app string) (names []string) {
	const most = 3
	listings := f.Machines(app)
	hosts := f.Nearest(func(p cluster.Member) bool {
		return p.Name != f.Self && slices.ContainsFunc(listings, func(l cluster.Listing) bool { return l.Host == p.Name })
	})
	for _, host := range hosts[:min(len(hosts), most)] {
		names = append(names, host.Name)
	}
	return names
}

func everyOrder(app string, config machine.Config, host string) cluster.Order {
	return cluster.Order{App: app, Name: machine.NameOnHost(config.Group(), host), Config: config, Launch: true}
}

// leavesToBetterHost reports whether another host is making the region's machine, or is about to. All
// hosts rank each other alike, and the first that has room makes it.
func (f *Fleet) leavesToBetterHost(ctx context.Context, app string, config machine.Config, dueSince time.Time) bool {
	self, _ := f.Peer(f.Self)
	hosts := f.byHash(app+"/"+config.Group(), func(p cluster.Member) bool {
		return p.Region == self.Region && p.Matches(&config) && !p.Cordoned && !p.IsFirstRelease()
	})
	for _, host := range hosts {
		if host.Name == f.Self {
			break
		}
		offer, err := f.Offer(ctx, host.Name, everyOrder(app, config, host.Name))
		if err == nil && (offer.NameTaken || offer.Rejection == "" && time.Since(dueSince) < regionPatience) {
			return true
		}
	}
	return false
}

// updateOwn launches the new version, as a deploy does. A sleeping machine for which there is no room only gets it.
func (f *Fleet) updateOwn(ctx context.Context, id string, update machine.Update) error {
	update.Launch = true
	_, err := f.Host.Update(ctx, id, update)
	if status, _ := f.Host.Get(id); errors.Is(err, machine.ErrNoRoom) && status.State.Asleep() {
		update.Launch = false
		_, err = f.Host.Update(ctx, id, update)
	}
	if errors.Is(err, machine.ErrLaunch) { // that shows in the machine's state and events
		return nil
	}
	return err
}

func (f *Fleet) destroyOwn(ctx context.Context, app, id string) error {
	defer f.Gates.BeginDrain(app, id)()
	draining, cancel := context.WithTimeout(ctx, everyDrainTimeout)
	defer cancel()
	f.Gates.Drain(draining, app, id)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return f.Host.Destroy(ctx, id, true)
}
