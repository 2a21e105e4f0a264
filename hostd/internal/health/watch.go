// Package health runs a machine's checks: rapidly while the machine boots, so that
// readiness is seen at once, and at their intervals afterwards. Checks go
// straight to the machine, so they never count as traffic.
package health

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/base/tasks"
	"rouse/internal/model/machine"
)

const (
	// While a machine boots, the pause between probes is the time that the boot has taken so far,
	// divided by bootPauseDivisor, within these bounds.
	minBootPause     = 200 * time.Microsecond
	maxBootPause     = 10 * time.Millisecond
	bootPauseDivisor = 50
	// A check that has not passed after bootPhaseLimit, or that fails after it has passed, is
	// tried again every retryPause.
	bootPhaseLimit = 2 * time.Minute
	retryPause     = 250 * time.Millisecond
	// commandRetryPause stands for retryPause in an exec check, each run of which may start an interpreter.
	commandRetryPause = 5 * time.Second

	// Once the app answers a check with a failure, each probe costs it work and a line of its log.
	// The pause is then the time since the first such answer, divided by answeredPauseDivisor,
	// within these bounds.
	minAnsweredPause     = 10 * time.Millisecond
	maxAnsweredPause     = time.Second
	answeredPauseDivisor = 4
)

// Watcher runs the checks of all a host's machines. The zero value is ready.
type Watcher struct {
	// booting counts the checks in their boot phase. Together they probe at most once in minBootPause.
	booting atomic.Int64
}

// Target is where a check finds its machine.
type Target struct {
	// Addr is the address of the check's port, and DialAgent is for a check that runs a command.
	Addr      string
	DialAgent func(context.Context) (net.Conn, error)
}

// Watch runs a check until ctx ends. last is the check's result so far. Watch
// calls report with each result that differs from the result before.
func (w *Watcher) Watch(ctx context.Context, target Target, check Check, last machine.CheckResult, report func(machine.CheckResult)) {
	p := prober{target: target, check: check, last: last, report: report}
	if !p.passing() {
		w.probeDuringBoot(ctx, &p)
	}
	for {
		pause := check.Interval.Std()
		if retry := p.retryPause(); !p.passing() && (pause == 0 || pause > retry) {
			pause = retry
		}
		if pause == 0 {
			return
		}
		if !sleep(ctx, pause) {
			return
		}
		p.run(ctx)
	}
}

// probeDuringBoot probes in quick succession, until the check passes or the boot phase ends.
func (w *Watcher) probeDuringBoot(ctx context.Context, p *prober) {
	w.booting.Add(1)
	defer w.booting.Add(-1)
	began := time.Now()
	for {
		p.run(ctx)
		elapsed := time.Since(began)
		if p.passing() || elapsed >= bootPhaseLimit {
			return
		}
		if !sleep(ctx, max(w.bootPause(elapsed), p.answeredPause())) {
			return
		}
	}
}

func (w *Watcher) bootPause(elapsed time.Duration) time.Duration {
	ownPause := min(elapsed/bootPauseDivisor, maxBootPause)
	sharedPause := time.Duration(w.booting.Load()) * minBootPause
	return max(ownPause, sharedPause)
}

// prober is one check of one run, with its latest result.
type prober struct {
	target Target
	check  Check
	last   machine.CheckResult
	report func(machine.CheckResult)
	// failingSince is when the app began to answer with failures. It is zero if the last probe passed or reached no app.
	failingSince time.Time
	// took is how long the last probe took.
	took time.Duration
}

// retryPause returns the pause after a failure that is not in a boot.
func (p *prober) retryPause() time.Duration {
	if p.check.Type == machine.CheckExec {
		return commandRetryPause
	}
	return max(retryPause, p.answeredPause())
}

// answeredPause returns the least pause before the next probe. A command rests for at least as long as it ran.
func (p *prober) answeredPause() time.Duration {
	if p.failingSince.IsZero() {
		return 0
	}
	pause := min(max(time.Since(p.failingSince)/answeredPauseDivisor, minAnsweredPause), maxAnsweredPause)
	if p.check.Type == machine.CheckExec {
		return max(pause, p.took)
	}
	return pause
}

func (p *prober) passing() bool { return p.last.Status == machine.CheckPassing }

// run probes once, and reports the result if it has changed. A check that has never passed
// stays at warning when it fails. Any other becomes critical.
func (p *prober) run(ctx context.Context) {
	status := machine.CheckPassing
	output := "ok"
	began := time.Now()
	err := probe(ctx, p.target, p.check)
	p.took = time.Since(began)
	unreached, isDialError := errors.AsType[dialError](err)
	if err == nil || isDialError {
		p.failingSince = time.Time{}
	} else if p.failingSince.IsZero() {
		p.failingSince = time.Now()
	}
	if err != nil {
		status = machine.CheckCritical
		output = err.Error()
		if p.last.Status == machine.CheckWarning {
			status = machine.CheckWarning
		}
	}
	failed, _ := errors.AsType[commandError](err)
	changed := status != p.last.Status || output != p.last.Output || failed.printed != p.last.Printed
	if changed && ctx.Err() == nil {
		p.last.Status = status
		p.last.Output = output
		p.last.Advice = unreached.advice
		p.last.Printed = failed.printed
		p.last.UpdatedAt = time.Now().UTC()
		if _, timedOut := errors.AsType[silenceError](err); !timedOut && !isDialError {
			p.last.SilentSince = time.Time{}
		} else if p.last.SilentSince.IsZero() {
			p.last.SilentSince = time.Now()
		}
		p.report(p.last)
	}
}

// sleep waits for d, and reports false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d < time.Millisecond {
		// Go's timers round up to a millisecond in an idle process.
		timeout := unix.NsecToTimeval(d.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only shortens the pause
		return ctx.Err() == nil
	}
	return tasks.Pause(ctx, d)
}

// AwaitPass runs a check as during a boot, and reports whether it has passed before ctx ended.
func AwaitPass(ctx context.Context, target Target, check Check) bool {
	p := prober{target: target, check: check, report: func(machine.CheckResult) {}}
	new(Watcher).probeDuringBoot(ctx, &p)
	return p.passing()
}
