package routing

import (
	"slices"
	"sync/atomic"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

const (
	// unhealthyWakeTime is the expected wake of a machine that keeps failing. It makes every
	// other candidate better, while the machine still gets background wakes.
	unhealthyWakeTime = time.Hour
	// shutdownTime is added to the wake of a machine that is not asleep yet, so that one
	// which is goes first.
	shutdownTime = 100 * time.Millisecond
	// correctionTime is how long a gate's refusal overrides gossip for other requests.
	correctionTime = 250 * time.Millisecond
)

// target is a host with machines of the app, as gossip shows it. It is part of a plan.
type target struct {
	peer   *Peer // nil for this node
	region *region
	*hostUsage

	standing admission.Standing
	// ids has all the app's machines on the host. machines counts those that are no
	// standbys, and sleepers those that a request may wake.
	ids                []string
	machines, sleepers int
	// hasHealthy is set if one of the machines could serve, if need be after a wake.
	hasHealthy bool
	// primaryHosts has the hosts of the primaries whose standbys are here. A nil entry
	// stands for a standby whose primary no longer exists.
	primaryHosts []*Peer
	// warmStandby is set if one of those standbys is warm, and coversBoot if that one could
	// serve now while its primaries boot.
	warmStandby, coversBoot bool
	// resumes is set if one of the machines is suspended.
	resumes bool
	// soft is the sum of the ready machines' soft limits.
	soft int
	// wakeTime is that of the quickest machine to wake.
	wakeTime time.Duration
	// readyWillResume is set if a ready machine's next wake is a resume, which takes readyResumeTime.
	readyWillResume bool
	readyResumeTime time.Duration
	// readyBy, if a machine is starting, is when that should be ready.
	readyBy time.Time
}

// hostUsage is the edge's own knowledge of a target, which is carried from plan to plan.
type hostUsage struct {
	// inFlight counts this edge's requests to the app that are at the host, or on their way.
	inFlight           atomic.Int64
	correction         atomic.Pointer[correction]
	wakingInBackground atomic.Bool
}

// correction is the standing from a gate's refusal, which is newer than gossip's.
type correction struct {
	standing admission.Standing
	until    time.Time
}

func (u *hostUsage) correct(standing admission.Standing, now time.Time) {
	u.correction.Store(&correction{standing, now.Add(correctionTime)})
}

func (t *target) down(now time.Time) bool { return t.peer != nil && t.peer.health.down(now) }

// add counts one of the host's machines into the target.
func (t *target) add(m *cluster.Listing) {
	service := m.Config.Service()
	standby := m.Config.IsStandby()
	t.ids = append(t.ids, m.ID)
	if !standby {
		t.machines++
	}
	if m.Cordoned {
		return
	}
	if !standby && !m.Unhealthy && (!m.State.Asleep() || service.Autostarts()) {
		t.hasHealthy = true
	}
	t.resumes = t.resumes || m.State == machine.Suspended
	wakeTime := m.WakeTime()
	if m.Unhealthy {
		wakeTime = unhealthyWakeTime
	}
	if standby && m.State != machine.Started && m.State != machine.Starting {
		t.wakeTime = min(t.wakeTime, wakeTime) // it adds to the standing only in a failover
		return
	}
	availability := availabilityOf(m)
	t.standing |= availability.Standing()
	switch availability {
	case admission.Ready:
		t.soft += service.Concurrency.Soft()
		t.wakeTime = min(t.wakeTime, wakeTime) // in case the machine has just gone to sleep
		if service.Autostop == machine.AutostopSuspend || m.Config.IsWarmStandby() {
			t.readyWillResume = true
			t.readyResumeTime = m.Timings.Resume.Std()
		}
	case admission.ScalingDown:
		t.wakeTime = 0
	case admission.Starting:
		t.readyBy = m.HeardAt.Add(wakeTime) // by this node's clock, not the host's
	case admission.Asleep:
		t.sleepers++
		t.wakeTime = min(t.wakeTime, wakeTime)
	case admission.ShuttingDown:
		t.wakeTime = min(t.wakeTime, wakeTime+shutdownTime)
	default:
	}
}

// expectedWake returns how long a wake at the host should take. If gossip shows no machine there
// to wake, the wake is that of a ready one which has just gone to sleep, or is about to be promoted.
func (t *target) expectedWake() time.Duration {
	if t.readyWillResume && t.sleepers == 0 && t.readyBy.IsZero() {
		return t.readyResumeTime
	}
	return t.wakeTime
}

// availabilityOf estimates a machine's availability from gossip, which does not count requests.
func availabilityOf(m *cluster.Listing) admission.Availability {
	autostarts := m.Config.Service().Autostarts()
	switch {
	case m.Ready && m.Load.ScalingDown:
		return admission.ScalingDown
	case m.Ready:
		return admission.Ready
	case m.State == machine.Creating, m.State == machine.Starting, m.State == machine.Started && !m.Unhealthy:
		return admission.Starting
	case m.State.Asleep() && autostarts:
		return admission.Asleep
	case m.State.ShuttingDown() && autostarts:
		return admission.ShuttingDown
	}
	return admission.Unavailable
}

// needsStandby reports whether the host has a standby whose primary is down or gone, or a warm
// standby whose primaries are booting.
func (t *target) needsStandby(now time.Time) bool {
	return t.coversBoot || slices.ContainsFunc(t.primaryHosts, func(host *Peer) bool { return host == nil || host.health.down(now) })
}
