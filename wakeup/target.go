package wakeup

import (
	"sync/atomic"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// unhealthyWakeTime is the expected wake of a machine that keeps failing: every other
// choice is better, and it still gets its chance in the background.
const unhealthyWakeTime = time.Hour

// target is a host with machines of the app, as the view shows it.
type target struct {
	peer   *Peer // nil for this node
	region *region
	*hostUsage
	standing           Standing
	machines, sleepers int
	ids                []string
	// hasHealthy is set if one of its machines is neither ailing nor cordoned.
	hasHealthy bool
	// primaryHosts has the hosts of the machines that its standbys watch, with nil for a
	// standby that is all that is left. Standbys are not counted above.
	primaryHosts []*Peer
	// soft is the sum of its ready machines' soft limits.
	soft int
	// wakeTime is for its quickest sleeper, and readyBy for a machine on its way.
	wakeTime time.Duration
	readyBy  time.Time
}

// hostUsage is the edge's own knowledge of a target, which outlasts a plan.
type hostUsage struct {
	inFlight           atomic.Int64
	correction         atomic.Pointer[correction]
	wakingInBackground atomic.Bool
}

// correction is a gate's word, which beats the view for a moment.
type correction struct {
	standing Standing
	until    time.Time
}

func (t *target) add(m *cluster.Listing) {
	service := m.Config.Service()
	wakeTime := m.WakeTime()
	t.ids = append(t.ids, m.ID)
	if m.Unhealthy {
		wakeTime = unhealthyWakeTime
	}
	if !m.Config.IsStandby() {
		t.machines++
	}
	t.hasHealthy = t.hasHealthy || !m.Unhealthy && !m.Cordoned && !m.Config.IsStandby() && (!m.State.Asleep() || service.Autostarts())
	switch {
	case m.Cordoned:
	case m.Config.IsStandby() && m.State != machine.Started && m.State != machine.Starting:
		t.wakeTime = min(t.wakeTime, wakeTime)
	case m.Ready && m.Load.ScalingDown:
		t.standing = t.standing | Wakeable
		t.wakeTime = 0
	case m.Ready:
		t.standing, t.soft = t.standing|BelowSoftLimit|BelowHardLimit, t.soft+service.Concurrency.Soft()
		t.wakeTime = min(t.wakeTime, wakeTime) // in case it has just gone to sleep
	case m.State == machine.Creating, m.State == machine.Starting, m.State == machine.Started && !m.Unhealthy:
		t.standing = t.standing | Wakeable | Booting
		t.readyBy = m.HeardAt.Add(wakeTime) // by this clock, not its host's
	case m.State.Asleep() && service.Autostarts():
		t.standing = t.standing | Wakeable
		t.sleepers = t.sleepers + 1
		t.wakeTime = min(t.wakeTime, wakeTime)
	case inTransit(m.State) && service.Autostarts():
		const transitTime = 100 * time.Millisecond // so that a real sleeper goes first
		t.standing = t.standing | Wakeable
		t.wakeTime = min(t.wakeTime, wakeTime+transitTime)
	}
}
