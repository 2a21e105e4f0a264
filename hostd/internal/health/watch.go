// Package health runs a machine's checks: without pause while it boots, so that
// readiness is seen at once, and at their intervals afterwards. Checks go
// straight to the machine, so they never count as traffic.
package health

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/machine"
)

const (
	// While a machine boots, the pause between probes is a small share of its
	// boot so far, within these bounds.
	shortestPause = 200 * time.Microsecond
	longestPause  = 10 * time.Millisecond
	pauseShare    = 50
	// A check that fails after the boot, or for all of eagerFor, is tried again
	// every retryPause.
	eagerFor   = 2 * time.Minute
	retryPause = 250 * time.Millisecond
)

// Check is a check of one of a machine's services.
type Check struct {
	machine.Check
	// Service is that one's index, and H2 is set if it wants HTTP/2.
	Service int
	H2      bool
}

// Checks returns the checks that decide whether a machine is ready. A service without
// any of its own is ready when its port accepts, and is not checked again.
func Checks(config *machine.Config) (checks []Check) {
	for i, service := range config.Services {
		for _, check := range service.Checks {
			checks = append(checks, Check{check.WithDefaults(), i, service.H2Backend()})
		}
		if len(service.Checks) == 0 {
			once := Check{Check: machine.Check{Type: "tcp"}.WithDefaults(), Service: i}
			once.Interval = 0
			checks = append(checks, once)
		}
	}
	return checks
}

// Pending returns the results of checks that have not run yet.
func Pending(checks []Check) []machine.CheckResult {
	results := make([]machine.CheckResult, len(checks))
	for i, check := range checks {
		results[i] = machine.CheckResult{
			Name:      fmt.Sprintf("servicecheck-%02d-%s", i, check.Type),
			Status:    machine.CheckWarning,
			Output:    "the app has not answered its check yet",
			UpdatedAt: time.Now().UTC(),
		}
	}
	return results
}

// Watcher runs the checks of all a host's machines. The zero value is ready.
type Watcher struct {
	// booting counts the eager checks, which share one budget of probes.
	booting atomic.Int64
}

// Watch runs a check against addr until ctx ends, going on from the result
// last, and calls report with each result that differs from the one before.
func (w *Watcher) Watch(ctx context.Context, addr string, check Check, last machine.CheckResult, report func(machine.CheckResult)) {
	try := func() {
		status, output := machine.CheckPassing, "ok"
		if err := probe(ctx, addr, check); err != nil {
			status, output = machine.CheckCritical, err.Error()
			if last.Status == machine.CheckWarning {
				status = machine.CheckWarning
			}
		}
		if ctx.Err() == nil && (status != last.Status || output != last.Output) {
			last.Status, last.Output, last.UpdatedAt = status, output, time.Now().UTC()
			report(last)
		}
	}
	if last.Status != machine.CheckPassing {
		w.booting.Add(1)
		began := time.Now()
		for try(); last.Status != machine.CheckPassing && time.Since(began) < eagerFor; try() {
			if !sleep(ctx, w.bootPause(time.Since(began))) {
				break
			}
		}
		w.booting.Add(-1)
	}
	for {
		pause := check.Interval.Std()
		if last.Status != machine.CheckPassing && (pause == 0 || pause > retryPause) {
			pause = retryPause
		}
		if pause == 0 || !sleep(ctx, pause) {
			return
		}
		try()
	}
}

func (w *Watcher) bootPause(elapsed time.Duration) time.Duration {
	return max(min(elapsed/pauseShare, longestPause), time.Duration(w.booting.Load())*shortestPause)
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, d time.Duration) bool {
	if d < time.Millisecond {
		// Go's timers round up to a millisecond in an idle process.
		timeout := unix.NsecToTimeval(d.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only shortens the pause
		return ctx.Err() == nil
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
