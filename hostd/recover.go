package hostd

import (
	"cmp"
	"context"
	"sync"

	"rouse/internal/model/machine"
)

// Recover tells the gate of every machine and volume. Then, in the background, it adopts
// the machines that still run, learns how the others ended, and resumes unfinished
// operations. An operation on a machine waits for that machine's recovery.
func (h *Host) Recover() {
	h.volumes.Recover()
	h.startLogs()
	h.every(imageCollectionInterval, h.tidyDisk)
	h.every(imageCollectionInterval, h.volumes.DestroyAbandonedCopies)
	if h.drivers.firewall != nil {
		h.tasks.Go(h.maintainFirewall)
	}
	var active, idle []*machineActor
	for _, m := range h.actors() {
		m.opLock <- struct{}{} // withOpLock would wait for the adoption
		m.publish()
		if hasRun(m) || m.hasIntent() || !m.State.Settled() {
			active = append(active, m)
		} else {
			idle = append(idle, m)
		}
		<-m.opLock
	}
	var recovering sync.WaitGroup
	for _, m := range active {
		recovering.Add(1)
		h.tasks.Go(func() {
			m.recoverRun(recovering.Done)
		})
	}
	h.tasks.Go(func() {
		recovering.Wait() // only then is it known which machines were used last
		h.prewarmDueMachines()
	})
	h.tasks.Go(func() {
		recovering.Wait()
		h.settleOverdraft(machine.PriorityNormal) // the daemon may have crashed between a wake and its preemption
		h.continuePreempted()
	})
	h.tasks.Go(func() {
		for _, m := range idle { // there may be thousands, and each is quick
			m.reconcile()
		}
	})
}

// reserveForLaunches counts the launches that the earlier daemon had begun, with or without a commit. It comes
// before any operation, since a wake could otherwise take the room of a machine that is yet to be adopted.
func (h *Host) reserveForLaunches() {
	for _, m := range h.actors() {
		launching := m.Intent.Launch
		if !launching && !hasRun(m) {
			launching, _ = m.driver().Launched(m.forDriver(m.spec), m.Run+1) // adopt asks again, and reports an error
		}
		if launching {
			m.restoreReservation()
		}
	}
}

// restoreReservation sets aside the room that the earlier daemon had reserved for a launch.
func (m *machineActor) restoreReservation() {
	launching := cmp.Or(m.Intent.Next, m.spec)
	m.reservation.SetFloor(launching.Config.Guest.Needs())
	m.syncReservation()
}

// adopt takes over what an earlier daemon left of the machine, including a wake
// that the daemon had no time to commit.
func (m *machineActor) adopt(ctx context.Context) error {
	awake, err := m.adoptRun(ctx)
	if err != nil {
		return err
	}
	if awake && m.State.Asleep() && !m.hasIntent() {
		m.Intent = wakeIntent
	}
	if m.Intent.Launch {
		m.restoreReservation()
	}
	m.needsAdoption = false
	m.stalledTries = 0
	return nil
}

// adoptRun attaches the run that the journal knows of, and reports whether that run is going.
// If the journal knows of none, adoptRun reports whether the driver has launched the next run.
func (m *machineActor) adoptRun(ctx context.Context) (awake bool, err error) {
	if !hasRun(m) {
		return m.driver().Launched(m.forDriver(m.spec), m.Run+1)
	}
	instance, err := m.driver().Adopt(ctx, m.forDriver(m.spec), m.Run)
	if err != nil {
		return false, err
	}
	m.attach(instance)

	m.publish()
	return !m.exited() && !instance.FoundSuspended(), nil
}

// recoverRun adopts a machine, calls adopted, and then resumes the machine if only its server's shutdown suspended it.
func (m *machineActor) recoverRun(adopted func()) {
	adopted = sync.OnceFunc(adopted)
	_ = m.withOpLock(m.host.ctx, func() error { // reconcile reports an error that lasts
		adopted()
		if !m.ResumeAtStart || m.State != machine.Suspended {
			return nil
		}
		err := m.reserveAndLaunch(intent{Operation: opStart, Source: machine.SourceHost})
		if err != nil && !m.host.isClosing() {
			m.log().Error("a machine that ran before the shutdown was not resumed", "error", err)
		}
		return err
	})
	adopted() // the adoption may have failed
	m.reconcile()
}
