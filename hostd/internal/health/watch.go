// Package health runs a machine's checks: without pause while it boots, so that
// readiness is seen at once, and at their intervals afterwards. Checks go
// straight to the machine, so they never count as traffic.
package health

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rouse/internal/model/machine"
)

const (
	// While a machine boots, the pause between probes is a small share of its
	// boot so far, within these bounds.
	minBootPause     = 200 * time.Microsecond
	maxBootPause     = 10 * time.Millisecond
	bootPauseDivisor = 50
	// A check that fails after the boot, or for all of bootPhaseLimit, is tried again
	// every retryPause.
	bootPhaseLimit = 2 * time.Minute
	retryPause     = 250 * time.Millisecond
)

// Check is one of a machine's checks, with its defaults and its port filled in.
type Check struct {
	machine.Check
	Name string
	// Main is set if it is for the machine's main port, and H2 if that port wants HTTP/2.
	Main, H2 bool
}

// Checks returns those of the services, and then the named ones. A service without any of
// its own is ready when its port accepts, and is not checked again.
func Checks(config *machine.Config) (checks []Check) {
	add := func(check machine.Check, name string, port int) {
		check = check.WithDefaults()
		check.Port = port
		name = cmp.Or(name, fmt.Sprintf("%s%02d-%s", machine.ServiceCheckPrefix, len(checks), check.Type))
		h2 := slices.ContainsFunc(config.Services, func(s machine.Service) bool { return s.ListenPort() == port && s.H2Backend() })
		checks = append(checks, Check{check, name, port == config.MainPort(), h2})
	}
	for _, service := range config.Services {
		for _, check := range service.Checks {
			add(check, "", service.ListenPort())
		}
		if len(service.Checks) == 0 {
			add(machine.Check{Type: "tcp"}, "", service.ListenPort())
			checks[len(checks)-1].Interval = 0
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Checks)) {
		add(config.Checks[name], name, cmp.Or(config.Checks[name].Port, config.MainPort()))
	}
	return checks
}

// Pending returns the results of checks that have not run yet.
func Pending(checks []Check) []machine.CheckResult {
	results := make([]machine.CheckResult, len(checks))
	for i, check := range checks {
		results[i] = machine.CheckResult{
			Name:      check.Name,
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
		status := machine.CheckPassing
		output := "ok"
		if err := probe(ctx, addr, check); err != nil {
			status = machine.CheckCritical
			output = err.Error()
			if last.Status == machine.CheckWarning {
				status = machine.CheckWarning
			}
		}
		if ctx.Err() == nil && (status != last.Status || output != last.Output) {
			last.Status = status
			last.Output = output
			last.UpdatedAt = time.Now().UTC()
			report(last)
		}
	}
	if last.Status != machine.CheckPassing {
		w.booting.Add(1)
		began := time.Now()
		for try(); last.Status != machine.CheckPassing && time.Since(began) < bootPhaseLimit; try() {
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
	return max(min(elapsed/bootPauseDivisor, maxBootPause), time.Duration(w.booting.Load())*minBootPause)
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
