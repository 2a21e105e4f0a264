package hostd

import (
	"time"

	"rouse/internal/model/machine"
)

// choreRetry is the pause after a chore that could not be done, as for want of room.
const choreRetry = 10 * time.Second

// nextChore returns what the machine's config has the host do next, and when.
func (m *managed) nextChore() (at time.Time, do func() error) {
	config := &m.spec.Config
	switch {
	case m.State == machine.Restarting:
		return m.RetryAt, m.restartAfterExit
	case !m.State.Asleep():
		return at, nil
	case config.AutoDestroy && !m.Live && m.LastExit != nil:
		status, _ := m.snapshot() // whoever has its lease may want its logs
		at = status.LeasedUntil
		do = func() error { return m.perform(intent{Operation: opDestroy, Source: machine.SourceHost}) }
	case config.Schedule != "":
		at = config.Schedule.Next(m.spec.CreatedAt, m.Since)
		do = m.startOnSchedule
	default:
		return at, nil
	}
	if at.Before(m.choreAfter) {
		at = m.choreAfter
	}
	chore := do
	return at, func() error {
		err := chore()
		if err != nil {
			m.choreAfter = time.Now().Add(choreRetry)
		}
		return err
	}
}

func (m *managed) restartAfterExit() error {
	m.stalls++ // so that it backs off if not even the intent can be recorded; finish clears this
	return m.perform(intent{Operation: opStart, Source: machine.SourceHost, Launch: true})
}

func (m *managed) startOnSchedule() error {
	m.Failures = 0 // each turn of a schedule gets the policy's retries
	return m.launchFor(intent{Operation: opStart, Source: machine.SourceSchedule, Launch: true})
}
