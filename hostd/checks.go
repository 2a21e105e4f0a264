package hostd

import (
	"context"
	"slices"

	"rouse/hostd/internal/health"
	"rouse/internal/model/machine"
)

// startChecks runs the machine's checks, going on from results, until stopChecks.
func (m *machineActor) startChecks(results []machine.CheckResult) {
	ctx, cancel := context.WithCancel(m.host.ctx)
	m.stopChecks = cancel
	for i, check := range health.Checks(&m.spec.Config) {
		addr := m.spec.Config.AddrOf(check.Port, m.instance.Addr())
		m.host.tasks.Go(func() {
			m.host.health.Watch(ctx, addr, check, results[i], func(result machine.CheckResult) {
				m.setCheck(ctx, i, result)
			})
		})
	}
}

// failChecks takes the machine out of service while its state cannot change.
func (m *machineActor) failChecks(output string) {
	if m.stopChecks != nil {
		m.stopChecks()
	}
	status, _ := m.watchStatus()
	for i, result := range status.Checks {
		result.Status = machine.CheckCritical
		result.Output = output
		m.setCheck(m.host.ctx, i, result)
	}
}

func (m *machineActor) setCheck(ctx context.Context, i int, result machine.CheckResult) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil {
		return // the machine has moved on since the probe
	}
	m.status.Checks = slices.Clone(m.status.Checks) // earlier snapshots share the old slice
	m.status.Checks[i] = result
	m.status.Booted = m.status.Booted || machine.FailingServiceCheck(m.status.Checks) == nil
	m.notifyLocked()
}
