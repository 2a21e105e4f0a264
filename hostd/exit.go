package hostd

import (
	"time"

	"rouse/internal/model/machine"
)

const (
	firstBackOff   = 100 * time.Millisecond
	longestBackOff = 10 * time.Second
	// A run that was ready and lasted stableAfter clears the earlier failures.
	stableAfter = 10 * time.Second
)

// backOff returns the pause after the nth failure in a row.
func backOff(n int) time.Duration {
	return min(firstBackOff<<min(max(n, 1)-1, 16), longestBackOff)
}

// runOutcome is what the restart policy needs to know of a run that ended unasked.
type runOutcome struct {
	code      int
	lasted    time.Duration
	booted    bool
	suspended bool
	// interrupted is set if the server ended the run, not the app or its owner.
	interrupted bool
	// failures counts those before this run.
	failures int
}

// applyRestartPolicy applies the restart policy, and returns the new count of failures.
func applyRestartPolicy(policy machine.Restart, e runOutcome) (next machine.State, failures int) {
	if e.suspended {
		return machine.Stopped, 0 // nobody needs it until the next request
	}
	if e.interrupted && policy.Policy != machine.RestartNo {
		return machine.Restarting, e.failures
	}
	always := policy.Policy == machine.RestartAlways
	if e.booted && e.lasted >= stableAfter {
		e.failures = 0
	}
	// An app may exit cleanly when it has nothing to do, but not before it is
	// ready, and a restart loop has to slow down whatever the exit code.
	if e.code != 0 || !e.booted || always {
		failures = e.failures + 1
	}
	switch {
	case always, e.code != 0 && policy.Policy != machine.RestartNo && failures <= policy.Retries():
		return machine.Restarting, failures
	case failures > 0:
		return machine.Failed, failures
	}
	return machine.Stopped, 0
}

func (m *machineActor) exited() bool {
	if m.instance == nil {
		return false
	}
	select {
	case <-m.instance.Exited():
		return true
	default:
		return false
	}
}

// applyExit handles a run that ended unasked, or that never began.
func (m *machineActor) applyExit(exit machine.Exit) error {
	status, _ := m.watchStatus()
	var next machine.State
	next, m.Failures = applyRestartPolicy(m.spec.Config.Restart, runOutcome{
		code:   exit.Code,
		lasted: exit.ExitedAt.Sub(m.RunSince),
		// Whether a run was ready is not known if it ended while the daemon was down.
		booted:      hasRun(m) && (status.Booted || exit.ExitedAt.Before(m.host.openedAt)),
		suspended:   m.State == machine.Suspended,
		interrupted: exit.Interrupted,
		failures:    m.Failures,
	})
	if config := &m.spec.Config; next == machine.Failed && hasRun(m) && config.Service() == nil && config.Restart.Policy == machine.RestartNo {
		next = machine.Stopped // a job has ended, and its exit code says how
	}
	exit.Restarting = next == machine.Restarting
	m.endRun(exit, next)
	if m.Failures > 0 {
		m.RetryAt = time.Now().UTC().Add(backOff(m.Failures))
	}
	return m.setState(next)
}

// endRun forgets the run, and adds its exit to the history.
func (m *machineActor) endRun(exit machine.Exit, next machine.State) {
	m.instance = nil
	m.Live = false
	m.RunSince = time.Time{}
	m.RetryAt = time.Time{}
	m.LastExit = &exit
	m.pendingEvents = append(m.pendingEvents, machine.Event{
		Type:      "exit",
		Status:    next,
		Source:    machine.SourceHost,
		Timestamp: exit.ExitedAt.UnixMilli(),
		Request:   &machine.EventRequest{RestartCount: m.Failures, Exit: &exit},
	})
}
