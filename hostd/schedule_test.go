package hostd

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func TestAnUpdateKeepsTheTimeFromWhichAScheduleCounts(t *testing.T) {
	f := newFixture(t)
	config := f.config(nil)
	config.Schedule = "0 3 * * *"
	created, err := f.Create(cluster.Order{App: "app", Config: config})
	Check(t, err)
	m, err := f.find(created.ID)
	Check(t, err)

	// The machine has slept through a run, which the update finds before the timer does.
	Check(t, m.withOpLock(t.Context(), func() error {
		m.Since = m.Since.Add(-25 * time.Hour)
		return m.runUpdate(machine.Update{Config: config})
	}))
	f.awaitState(created.ID, machine.Started)
}
