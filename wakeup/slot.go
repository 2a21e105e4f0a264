package wakeup

import (
	"cmp"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// call is a request to the host that has not returned.
type call int

const (
	noCall call = iota
	wakeCall
	sleepCall
)

// slot is a gate's view of one machine.
type slot struct {
	status     machine.Status
	service    *machine.Service
	limits     machine.Wake
	soft, hard int

	// endpoint is set while the machine is ready and not being put to sleep.
	endpoint  *Endpoint
	inFlight  int
	drained   chan struct{} // closed when inFlight falls to zero
	idleSince time.Time
	usedAt    time.Time // when it last became ready, or finished its requests

	// excludedByRole is set for a standby that is not on duty, and a machine that is retired.
	// benched is set for those, and one that is cordoned: it finishes its requests, and gets no more.
	excludedByRole, excluded bool
	// passive counts those of inFlight that do not keep the machine awake.
	passive int

	// peak is the most requests at once since the gate's last review.
	peak                int
	load, publishedLoad cluster.Load

	call             call
	suspendCancelled bool // from a suspend that is under way
	wakeFailedAt     time.Time
	noRoom           bool // is why the wake failed
	sleepRetryAt     time.Time
	// A machine that refused a connection is avoided for a moment.
	avoided    bool
	avoidUntil time.Time
	dialError  error

	sleptAs machine.State // the state in which it last slept
	wokenAt time.Time     // set from the gate's wake call until readiness
	readyAt time.Time     // when endpoint was made
	// trace is that of the wake under way, and unanswered that of one whose first request is yet to come.
	trace, unanswered *Trace
}

// update takes a new status, and reports whether it completes a wake.
func (s *slot) update(status machine.Status, now time.Time) (wake Wake, woke bool) {
	before := s.status
	s.status, s.service, s.limits = status, status.Config.Service(), status.Config.Wake.WithDefaults()
	if standby := status.Config.IsStandby(); s.soft == 0 || standby != before.Config.IsStandby() || !standby && status.Version != before.Version {
		s.excludedByRole = standby // it is new here, or has a new part
	}
	s.excluded = s.excludedByRole || status.Cordoned
	s.soft, s.hard = s.service.Concurrency.Soft(), s.service.Concurrency.Hard()

	if status.State != before.State || status.Booted != before.Booted {
		s.idleSince = now
	}
	s.suspendCancelled = s.suspendCancelled && status.State == machine.Suspending
	switch status.State {
	case machine.Suspended:
		s.sleptAs = machine.Suspended
	case machine.Starting:
		s.sleptAs = cmp.Or(s.sleptAs, machine.Stopped) // a new machine is first seen here
	case machine.Started, machine.Suspending:
	default:
		s.sleptAs = machine.Stopped
	}
	if status.State.Asleep() && s.call != wakeCall {
		s.wokenAt = time.Time{}
	}
	s.syncEndpoint(now)
	if s.endpoint == nil || s.wokenAt.IsZero() {
		return Wake{}, false
	}
	wake = Wake{App: status.App, Machine: status.ID, From: s.sleptAs, Took: now.Sub(s.wokenAt)}
	s.wokenAt = time.Time{}
	return wake, true
}

func (s *slot) syncEndpoint(now time.Time) {
	if !s.status.Ready() || s.call == sleepCall {
		s.closeEndpoint()
	} else if s.endpoint == nil {
		s.endpoint = newEndpoint(&s.status)
		s.readyAt = now
		s.usedAt = now
		s.avoidUntil = time.Time{}
		s.dialError = nil
	}
}

func (s *slot) closeEndpoint() {
	if s.endpoint == nil {
		return
	}
	s.endpoint.cancel()
	s.endpoint = nil
	s.load = cluster.Load{}
	if s.status.State == machine.Started && s.call == noCall {
		s.sleptAs = "" // it fails a check; whoever waits for it does not wait for a wake
	}
}

func (s *slot) hasRoom() bool {
	return s.endpoint != nil && !s.avoided && !s.excluded && !s.load.ScalingDown && s.inFlight < s.hard
}

// upOrStarting reports whether the machine takes requests, or is on its way to.
func (s *slot) upOrStarting() bool {
	switch {
	case s.suspendCancelled:
		return true
	case s.call == sleepCall, s.load.ScalingDown, s.excluded:
		return false
	case s.status.State == machine.Started:
		return (s.endpoint != nil || !s.status.Booted) && !s.avoided
	}
	return s.status.State == machine.Starting || s.call == wakeCall
}
