package deploy

import (
	"context"
	"fmt"
	"strings"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	pollInterval = 20 * time.Millisecond
	// steadyAfter is how long a machine with no service must stay up.
	steadyAfter = 5 * time.Second
	// hintAfter is when to say what a slow machine is waiting for.
	hintAfter  = 3 * time.Second
	shownLines = 15
)

// verify waits until a machine that was just launched is ready, or has failed.
func (c *change) verify(ctx context.Context, m api.Machine) error { return c.verifyAfter(ctx, m, nil) }

// verifyAfter is verify for a version that has run before. The exit of that earlier run is no failure.
func (c *change) verifyAfter(ctx context.Context, m api.Machine, earlier *machine.Exit) (err error) {
	version := m.Version
	began := time.Now()
	hinted := false
	for {
		switch {
		case ctx.Err() != nil:
			return ErrInterrupted
		case c.Detach:
			return nil
		case m.Version != version:
			return fmt.Errorf("%w, and has replaced this one on machine %s", ErrBusy, m.ID)
		}
		if earlier != nil && m.LastExit != nil && !m.LastExit.ExitedAt.After(earlier.ExitedAt) {
			m.LastExit = nil
		}
		elapsed := time.Since(began)
		waitingFor, failure := progressOf(m, elapsed)
		if failure == nil && waitingFor != "" && elapsed >= c.Timeout {
			waitingFor, failure = timedOut(m, waitingFor, c.Timeout)
		}
		switch {
		case failure != nil:
			return fmt.Errorf("machine %s %w%s", m.ID, failure, c.lastOutput(ctx, m))
		case waitingFor == "":
			c.say("Machine %s is ready", m.ID)
			return nil
		case elapsed >= hintAfter && !hinted && waitingFor != justStarted:
			hinted = true
			c.say("Waiting up to %s for machine %s: %s", c.Timeout, m.ID, waitingFor)
		}
		time.Sleep(pollInterval)
		if m, err = c.Client.Machine(context.WithoutCancel(ctx), c.app, m.ID); err != nil {
			return err
		}
	}
}

// justStarted is what a machine with no service waits for: to have stayed up for steadyAfter.
const justStarted = "it has only just started"

// timedOut is progressOf for a machine whose time is over. Only now is a check's advice worth giving.
func timedOut(m api.Machine, waitingFor string, timeout time.Duration) (string, error) {
	if waitingFor == justStarted {
		return "", nil
	}
	if failing := machine.FailingCheck(m.Checks); failing != nil && failing.Output == waitingFor {
		waitingFor = failing.WithAdvice()
	}
	return waitingFor, fmt.Errorf("was not ready within %s: %s", timeout, waitingFor)
}

// exitError is a machine that exited before it was ready.
type exitError struct{ exit *machine.Exit }

func (e exitError) Error() string { return e.exit.String() }

// progressOf returns what a machine has yet to do before it counts as ready, or how it failed.
// The results of checks outlast a sleep, so a machine that has already gone to sleep passes.
func progressOf(m api.Machine, elapsed time.Duration) (waitingFor string, failure error) {
	down := m.State == machine.Failed || m.State == machine.Restarting
	// A crash counts even if the restart came between two polls.
	if exit := m.LastExit; exit != nil && !exit.RequestedStop && (down || exit.Code != 0) {
		return "", exitError{exit}
	}
	if down {
		return "it is " + string(m.State), nil
	}
	takesNoVisitors := m.Config.Service() == nil || m.Config.IsPortless()
	hasChecks := len(m.Config.Checks) > 0 || m.Config.IsPortless() && len(m.Config.Service().Checks) > 0
	if takesNoVisitors && (!hasChecks || m.Config.Service() == nil && m.State != machine.Started) {
		if m.State == machine.Started && elapsed < steadyAfter {
			return justStarted, nil
		}
		return "", nil
	}
	if failing := machine.FailingCheck(m.Checks); failing != nil && m.State == machine.Stopped {
		return "", fmt.Errorf("was stopped before it was ready: %s", failing.WithAdvice())
	} else if failing != nil {
		return failing.Output, nil
	}
	if len(m.Checks) == 0 {
		return "it is " + string(m.State), nil
	}
	if takesNoVisitors && m.State == machine.Started && elapsed < steadyAfter {
		return justStarted, nil
	}
	return "", nil
}

// lastOutput returns the last lines of the machine's latest run, to be appended to an error.
func (c *change) lastOutput(ctx context.Context, m api.Machine) string {
	var lines []string
	// The machine's failure is what matters, so a failure to read its log is dropped.
	_ = c.Client.Logs(ctx, c.app, client.LogQuery{Machine: m.ID, Lines: shownLines}, func(line machine.LogLine) {
		if line.Stream != machine.StreamRouse {
			lines = append(lines, "\n  | "+plaintext.Escape(line.Text))
		} else if machine.BeginsRun(line.Text) {
			lines = nil
		}
	})
	return strings.Join(lines, "")
}
