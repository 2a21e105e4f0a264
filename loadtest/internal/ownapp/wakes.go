package ownapp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/harness"
	"rouse/loadtest/internal/loadgen"
)

const (
	// settleTime is the pause before each sample. It lets the host finish its work, and every edge hear of the sleep.
	settleTime = 500 * time.Millisecond
	// maxTries is how often in a row something else may spoil a sample.
	maxTries = 3
)

// SleepStates are the states from which a wake can be measured. A suspend comes first, since it
// shows other traffic before a stop has cost the app its memory.
var SleepStates = []string{string(machine.Suspended), string(machine.Stopped)}

var sleepActions = map[string]client.Action{string(machine.Suspended): client.Suspend, string(machine.Stopped): client.Stop}

var (
	// errDisturbed means that a sample did not time the wake that it was meant to.
	errDisturbed = errors.New("something else keeps it awake")
	// errCannotSleep means that a host would not put a machine into a state, or keep it there.
	errCannotSleep = errors.New("that state is left out")
)

// wakes is one run of MeasureWakes.
type wakes struct {
	*plan
	machines *machines
	sent     int
	// standbyAnswers counts the requests to the stopped app that its warm standby has answered.
	standbyAnswers int
}

// MeasureWakes times requests to the spec's app while it runs, and after putting it into each of
// some SleepStates. However it ends, it puts the app's machines back into the states that they had.
func MeasureWakes(ctx context.Context, h *harness.Harness, spec Spec, rounds int, from []string) (err error) {
	p, err := newPlan(ctx, h, spec)
	if err != nil {
		return err
	}
	w := &wakes{plan: p}
	if w.machines, err = findMachines(ctx, h, spec.App); err != nil {
		return err
	}
	h.Summarizef("%d rounds of %s in HTTP/%s, from a new connection to the whole answer", rounds, p.subject(), p.protocol)
	if err := p.probe(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.machines.restore(ctx)) }()
	states := slices.DeleteFunc(slices.Clone(SleepStates), func(state string) bool { return !slices.Contains(from, state) })
	return w.runRounds(ctx, rounds, states)
}

func (w *wakes) runRounds(ctx context.Context, rounds int, states []string) error {
	for _, state := range slices.Backward(states) { // the rows have the order of the scenario's own
		w.row(state)
	}
	for round := 0; round < rounds && len(states) > 0; round++ {
		w.Progressf("round %d of %d", round+1, rounds)
		target := &w.targets[round%len(w.targets)]
		if err := w.sampleRunning(ctx, target); err != nil {
			return err
		}
		if err := w.machines.awaitStandbyAsleep(ctx); err != nil { // that sample has woken it, if the app was stopped
			return err
		}
		for _, state := range slices.Clone(states) {
			err := w.sampleWake(ctx, target, state)
			if errors.Is(err, errCannotSleep) {
				w.Report.Warnf("%s cannot be %s, so %v", w.App, state, err)
				states = slices.DeleteFunc(states, func(other string) bool { return other == state })
			} else if err != nil {
				return err
			}
		}
	}
	if len(states) == 0 {
		return fmt.Errorf("%s could not be put to sleep", w.App)
	}
	if w.standbyAnswers > 0 {
		w.Report.Warnf("the warm standby of %s answered %d of the requests to a stopped machine, which so waited for no boot", w.App, w.standbyAnswers)
	}
	for _, state := range states {
		for _, percentile := range []float64{50, 99} {
			excess := w.row(state).Percentile(percentile) - w.row("running").Percentile(percentile)
			w.Report.Add(fmt.Sprint(state, "_excess_p", percentile), fmt.Sprint(state, ", over running, at p", percentile), excess, report.Millis)
		}
	}
	return nil
}

func (w *wakes) row(state string) *report.Series {
	return w.Report.Series(state, "to a "+state+" machine")
}

// sampleRunning wakes the app if it sleeps, and times the next request.
func (w *wakes) sampleRunning(ctx context.Context, target *loadgen.Target) error {
	for range maxTries {
		a, err := w.send(ctx, target)
		if err != nil {
			return err
		}
		if a.WaitedFor == "" {
			w.record("running", a)
			return nil
		}
	}
	return fmt.Errorf("%d requests in a row were held, so %s is busy, or sleeps after each", maxTries, w.App)
}

func (w *wakes) sampleWake(ctx context.Context, target *loadgen.Target, state string) (err error) {
	for range maxTries {
		err = w.tryWake(ctx, target, state)
		if !errors.Is(err, errDisturbed) {
			return err
		}
	}
	w.machines.inUse = true
	return fmt.Errorf("%s did not stay %s in %d tries, since %w%s. Measure a copy that has no visitors, such as a preview",
		w.App, state, maxTries, err, w.machines.describeLastWake(ctx))
}

func (w *wakes) tryWake(ctx context.Context, target *loadgen.Target, state string) error {
	if err := w.machines.sleep(ctx, state); err != nil {
		return err
	}
	if !tasks.Pause(ctx, settleTime) {
		return ctx.Err()
	}
	if err := w.machines.checkAsleep(ctx); err != nil {
		return err
	}
	a, err := w.send(ctx, target)
	if err != nil {
		return err
	}
	// With on_hello, a wake may be over before the request has come.
	if a.WaitedFor == state || a.WaitedFor == "" && w.machines.wakeOnHello && target.URL.Scheme == "https" {
		w.record(state, a)
		return nil
	}
	standbyAwake, err := w.machines.isStandbyAwake(ctx)
	if err != nil {
		return err
	}
	if standbyAwake && state == string(machine.Stopped) {
		w.record(state, a)
		w.standbyAnswers++
		return w.machines.awaitStandbyAsleep(ctx)
	}
	if state == string(machine.Suspended) && a.WaitedFor == string(machine.Stopped) {
		return fmt.Errorf("%w: it was stopped instead, as by a very short idle or stop_after, or for its room", errCannotSleep)
	}
	if err := w.machines.checkAsleep(ctx); a.WaitedFor == "" && err == nil {
		return fmt.Errorf("%s was answered with status %d while %s slept on: aim at a URL that reaches that app", target.Label, a.Status, w.App)
	}
	return fmt.Errorf("%w: the request's Server-Timing said %q", errDisturbed, a.WaitedFor)
}

// send fails unless the app itself gives a good answer.
func (w *wakes) send(ctx context.Context, target *loadgen.Target) (loadgen.Result, error) {
	a := target.Once(ctx, w.Edges[target.Edge], w.protocol, w.Timeout)
	if ctx.Err() != nil {
		return a, ctx.Err()
	}
	w.sent++
	if w.RawLog != nil {
		w.RawLog.Add(w.sent, target, a)
	}
	if err := explainUnknownHost(a); err != nil {
		return a, err
	}
	switch {
	case a.Outcome != loadgen.Good:
		return a, fmt.Errorf("%s went wrong: %s", target.Label, a.Problem)
	case a.EdgeAnswer:
		return a, fmt.Errorf("the edge answers %s itself, and wakes nothing for it: choose another --path", target.Label)
	case loadgen.IsRedirect(a.Status) && target.URL.Scheme == "http" && w.machines.forceHTTPS:
		return a, fmt.Errorf("%s has force_https, so the edge redirects this request and wakes nothing: use an https:// target", w.App)
	}
	return a, nil
}

func (w *wakes) record(state string, a loadgen.Result) {
	w.row(state).RecordAnswer(a.Took, fmt.Sprint(a.Status), true)
}
