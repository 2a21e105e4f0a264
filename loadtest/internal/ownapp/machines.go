package ownapp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
)

const (
	// changeTimeout bounds each change of a machine's state, and the whole of a restore.
	changeTimeout = 5 * time.Minute
	// lastRequestTime is how long a gate may still count a request that the run has ended.
	lastRequestTime = time.Second
)

// machines are those of an app that take visitors. Standbys and workers are left alone.
type machines struct {
	*harness.Harness
	app string
	// found is the machines as they were before the run.
	found                   []api.Machine
	wakeOnHello, forceHTTPS bool
	// inUse is set once others are known to use the app. A restore then puts nothing to sleep.
	inUse bool
}

// findMachines refuses an app that cannot be put to sleep and woken without harm.
func findMachines(ctx context.Context, h *harness.Harness, app string) (ms *machines, err error) {
	ms = &machines{Harness: h, app: app}
	if ms.found, err = ms.list(ctx); err != nil {
		return nil, err
	}
	if len(ms.found) == 0 {
		return nil, fmt.Errorf("%s has no machine with a service, so no request can wake it", app)
	}
	for _, m := range ms.found {
		if err := checkFit(m); err != nil {
			return nil, fmt.Errorf("the wakes of %s cannot be measured: %w", app, err)
		}
	}
	config := ms.found[0].Config
	ms.wakeOnHello = config.Wake.OnHello
	ms.forceHTTPS = slices.ContainsFunc(config.Service().Ports, func(p machine.Port) bool { return p.ForceHTTPS })
	if config.Service().Autostop == machine.AutostopOff {
		h.Report.Warnf("%s has no auto_stop_machines, so it never sleeps by itself: these are the wakes that it would have", app)
	}
	if config.Stack != nil {
		h.Report.Warnf("%s is part of a stack, whose other services were not put to sleep: a wake of them all may take longer", app)
	}
	return ms, nil
}

func checkFit(m api.Machine) error {
	service := m.Config.Service()
	switch {
	case !service.Autostarts():
		return errors.New("auto_start_machines is false, so no request would wake it")
	case service.MinMachinesRunning > 0:
		return errors.New("min_machines_running keeps it awake")
	case m.Config.AutoDestroy:
		return fmt.Errorf("machine %s has auto_destroy, so a stop would destroy it", m.ID)
	case m.HostStatus != api.HostOK:
		return fmt.Errorf("the host of machine %s is %s", m.ID, m.HostStatus)
	case m.State == machine.Failed || m.State == machine.Restarting || m.State == machine.Replacing:
		return fmt.Errorf("machine %s is %s: see `rouse status`", m.ID, m.State)
	}
	return checkUnused(m)
}

func checkUnused(m api.Machine) error {
	if m.InFlight != (machine.InFlight{}) {
		return fmt.Errorf("%w: machine %s is serving %s", errDisturbed, m.ID, m.InFlight)
	}
	return nil
}

// listAll includes the standbys and workers, which list leaves out.
func (ms *machines) listAll(ctx context.Context) ([]api.Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return ms.Client.Machines(ctx, ms.app)
}

func (ms *machines) list(ctx context.Context) ([]api.Machine, error) {
	all, err := ms.listAll(ctx)
	return slices.DeleteFunc(all, func(m api.Machine) bool { return m.Config.Service() == nil || m.Config.IsStandby() || m.Retired }), err
}

// act is not cut short by an interrupt, since the host would finish it anyway, and a restore has to know the outcome.
func (ms *machines) act(ctx context.Context, id string, action client.Action) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
	defer cancel()
	return ms.Client.Act(ctx, ms.app, id, action)
}

// sleep puts each machine into one of SleepStates, but boots no stopped machine to suspend it.
func (ms *machines) sleep(ctx context.Context, state string) error {
	if !tasks.Pause(ctx, settleTime/5) { // for the gate to count the run's last request as ended
		return ctx.Err()
	}
	now, err := ms.list(ctx)
	if err != nil {
		return err
	}
	for _, m := range now {
		if err := checkUnused(m); err != nil {
			return err
		}
	}
	for _, m := range now {
		if m.State.Asleep() && m.State != machine.Suspended {
			continue
		}
		err := ms.act(ctx, m.ID, sleepActions[state])
		if isRefusal(err) {
			return fmt.Errorf("%w: %w", errCannotSleep, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isRefusal reports whether a host has answered that it did not do something, for another reason than the token.
func isRefusal(err error) bool {
	refusal, answered := errors.AsType[*api.Error](err)
	return answered && refusal.HTTPStatus != http.StatusUnauthorized && refusal.HTTPStatus != http.StatusForbidden
}

func (ms *machines) checkAsleep(ctx context.Context) error {
	now, err := ms.list(ctx)
	if slices.ContainsFunc(now, func(m api.Machine) bool { return !m.State.Asleep() }) {
		return errDisturbed
	}
	return err
}

// describeLastWake returns a clause on what last woke the app, or nothing if the API does not say.
func (ms *machines) describeLastWake(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	activity, err := ms.Client.Activity(ctx, ms.app, 1)
	if err != nil || len(activity.Wakes) == 0 {
		return ""
	}
	cause := activity.Wakes[0].Cause
	if cause.Reason != "" {
		return "; its last wake was for " + cause.Reason
	}
	return fmt.Sprintf("; its last wake was for %q", cause.Method+" "+cause.Path)
}

// restore gives each machine the state that it had, and destroys those that requests have placed meanwhile.
func (ms *machines) restore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
	defer cancel()
	ms.Progressf("putting %s back as it was", ms.app)
	now, err := ms.awaitUnused(ctx)
	if err == nil {
		err = errors.Join(tasks.Each(now, func(m api.Machine) error { return ms.restoreOne(ctx, m) })...)
	}
	if err != nil {
		return &RestoreError{ms.app, err}
	}
	return nil
}

// awaitUnused lists the machines once the run's own requests have ended. What is in flight
// after that is a visitor's, so it sets inUse.
func (ms *machines) awaitUnused(ctx context.Context) ([]api.Machine, error) {
	deadline := time.Now().Add(lastRequestTime)
	for {
		now, err := ms.list(ctx)
		at := slices.IndexFunc(now, func(m api.Machine) bool { return checkUnused(m) != nil })
		if err != nil || at < 0 || ms.inUse {
			return now, err
		}
		if time.Now().After(deadline) || !tasks.Pause(ctx, settleTime/5) {
			ms.inUse = true
			ms.Report.Warnf("%s was left awake, since %v", ms.app, checkUnused(now[at]))
			return now, nil
		}
	}
}

// RestoreError says that an app could not be put back as it was found.
type RestoreError struct {
	app   string
	cause error
}

func (e *RestoreError) Error() string {
	return fmt.Sprintf("%s may not be as it was found, so see `rouse status %[1]s`: %v", e.app, e.cause)
}

func (ms *machines) restoreOne(ctx context.Context, m api.Machine) error {
	at := slices.IndexFunc(ms.found, func(was api.Machine) bool { return was.ID == m.ID })
	switch {
	case at < 0 && m.OnDemand && !ms.inUse:
		return ms.Client.DestroyMachine(ctx, ms.app, m.ID, true)
	case at < 0 || ms.found[at].Version != m.Version: // a deploy has had the last word
		return nil
	case ms.inUse && !m.State.Asleep():
		return nil
	}
	switch ms.found[at].State {
	case machine.Started, machine.Starting:
		return ms.start(ctx, m)
	case machine.Suspended, machine.Suspending:
		if m.State == machine.Suspended {
			return nil
		}
		if err := ms.start(ctx, m); err != nil {
			return err
		}
		return ms.act(ctx, m.ID, client.Suspend)
	default:
		return ms.act(ctx, m.ID, client.Stop)
	}
}

// start returns once the machine is ready, so that no suspend catches it in mid-boot.
func (ms *machines) start(ctx context.Context, m api.Machine) error {
	if m.State != machine.Started {
		if err := ms.act(ctx, m.ID, client.Start); err != nil {
			return err
		}
	}
	for {
		now, err := ms.Client.Machine(ctx, ms.app, m.ID)
		switch {
		case err != nil:
			return err
		case now.State.Asleep() && now.State != machine.Failed || now.State == machine.Started && machine.FailingCheck(now.Checks) == nil:
			return nil
		case now.State == machine.Failed || now.State == machine.Restarting:
			return fmt.Errorf("machine %s is %s", m.ID, now.State)
		case !tasks.Pause(ctx, 100*time.Millisecond):
			return fmt.Errorf("machine %s is not ready", m.ID)
		}
	}
}
