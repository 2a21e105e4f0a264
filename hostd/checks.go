package hostd

import (
	"context"
	"slices"
	"time"

	"rouse/hostd/internal/health"
	"rouse/internal/model/machine"
)

// startChecks runs the machine's health checks, and measures its usage, until stopChecks is called.
// results has each check's result so far.
func (m *machineActor) startChecks(results []machine.CheckResult) {
	ctx, cancel := context.WithCancel(m.host.ctx)
	m.stopChecks = cancel
	instance := m.instance
	m.host.tasks.Go(func() { m.watchUsage(ctx, instance) })
	for i, check := range health.Checks(&m.spec.Config) {
		target := health.Target{Addr: m.spec.Config.AddrOf(check.Port, m.instance.Addr()), DialAgent: m.instance.DialAgent}
		m.host.tasks.Go(func() {
			m.host.health.Watch(ctx, target, check, results[i], func(result machine.CheckResult) {
				m.setCheck(ctx, i, result)
			})
		})
	}
}

// failChecks marks every check as critical. That takes a machine out of service while a stalled
// operation keeps its state from changing.
func (m *machineActor) failChecks(output string) {
	if m.stopChecks != nil {
		m.stopChecks()
	}
	for i, result := range m.currentStatus().Checks {
		result.Status = machine.CheckCritical
		result.Output = output
		m.setCheck(m.host.ctx, i, result)
	}
}

// setCheck publishes the result of the machine's ith check, unless ctx has ended.
func (m *machineActor) setCheck(ctx context.Context, i int, result machine.CheckResult) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil {
		return // the checks were stopped during the probe
	}
	m.status.Checks = slices.Clone(m.status.Checks) // earlier copies of the status share the old slice
	m.status.Checks[i] = result
	m.status.Booted = m.status.Booted || machine.FailingServiceCheck(m.status.Checks) == nil
	m.notifyLocked()
	if m.status.Booted && result.Status != machine.CheckPassing {
		m.host.tasks.Go(m.reconcile) // which schedules the restart of a machine that hangs
	}
}

// hungRestartAt returns when a started machine that has stopped answering is restarted, or the zero time.
func (m *machineActor) hungRestartAt() time.Time {
	config := &m.spec.Config
	status := m.currentStatus()
	timeout := config.Restart.HungTimeout()
	if timeout == 0 || config.Restart.Policy == machine.RestartNo || !status.Booted || machine.FailingCheck(status.Checks) == nil {
		return time.Time{}
	}
	since := health.HungSince(health.Checks(config), status.Checks)
	if since.IsZero() {
		return since
	}
	if since.Before(m.Since) { // the time in which it was suspended does not count
		since = m.Since
	}
	return since.Add(timeout)
}

func (m *machineActor) restartHung() error {
	m.log().Warn("a machine has answered none of its checks, and is restarted", "for", m.spec.Config.Restart.HungTimeout().String())
	m.taskRetryAt = time.Now().Add(taskRetryDelay)
	m.Restarts++
	err := m.runOperation(intent{Operation: opRestart, Source: machine.SourceHost, Launch: true})
	if err == nil {
		m.taskRetryAt = time.Time{}
	}
	return err
}
