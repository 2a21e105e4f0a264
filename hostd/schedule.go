package hostd

import (
	"time"

	"rouse/internal/model/machine"
)

// taskRetryDelay is the pause after a chore that could not be done, as for want of room.
const taskRetryDelay = 10 * time.Second

// nextScheduledTask returns what the machine's config has the host do next, and when.
func (m *machineActor) nextScheduledTask() (at time.Time, do func() error) {
	config := &m.spec.Config
	switch {
	case m.State == machine.Restarting:
		return m.RetryAt, m.restartAfterExit
	case !m.State.Asleep():
		return at, nil
	case config.AutoDestroy && !m.Live && m.LastExit != nil:
		status, _ := m.watchStatus() // whoever has its lease may want its logs
		at = status.LeasedUntil
		do = func() error { return m.runOperation(intent{Operation: opDestroy, Source: machine.SourceHost}) }
	case config.Schedule != "":
		at = config.Schedule.Next(m.spec.CreatedAt, m.Since)
		do = m.startOnSchedule
	default:
		return at, nil
	}
	if at.Before(m.taskRetryAt) {
		at = m.taskRetryAt
	}
	chore := do
	return at, func() error {
		err := chore()
		if err != nil {
			m.taskRetryAt = time.Now().Add(taskRetryDelay)
		}
		return err
	}
}

func (m *machineActor) restartAfterExit() error {
	m.stalledTries++ // so that it backs off if not even the intent can be recorded; finish clears this
	return m.runOperation(intent{Operation: opStart, Source: machine.SourceHost, Launch: true})
}

func (m *machineActor) startOnSchedule() error {
	m.Failures = 0 // each turn of a schedule gets the policy's retries
	return m.reserveAndRun(intent{Operation: opStart, Source: machine.SourceSchedule, Launch: true})
}
