package gate

import (
	"cmp"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// call is the kind of call to the host that is under way for a machine.
type call int

const (
	noCall call = iota
	wakeCall
	sleepCall
)

// slot is what a gate keeps of one machine.
type slot struct {
	status machine.Status
	// These come from the config in status, with their defaults.
	service    *machine.Service
	limits     machine.Wake
	soft, hard int

	// endpoint is set while the machine is ready and not being put to sleep.
	endpoint *Endpoint
	inFlight int
	// passive counts the requests in flight that do not keep the machine awake.
	passive int
	// streams has the requests in flight that are open-ended. resting counts those that are idle
	// connections to a database, which count as passive too.
	streams map[*Stream]struct{}
	resting int
	// uploads has the requests in flight whose bodies are still arriving.
	uploads map[*Upload]struct{}
	// carried is the part of inFlight that an earlier process of the node serves.
	carried Carried
	// changed, if set, is closed when a request ends or the gate has reconciled.
	changed chan struct{}
	// unused is set from the start of a prewarm until the machine gets a request.
	unused bool
	// idleSince is when the idle time began: at the end of the last request, or at a change of state.
	idleSince time.Time
	// These four are for a machine of a stack. startedByOwner is set during a boot that counts as a use.
	inUse, stackBusy, startedByOwner bool
	stackAwakeUntil                  time.Time
	// usedAt is when the machine last became ready or finished its requests. It orders evictions.
	usedAt time.Time

	// excludedByRole is set for a standby that is not promoted, and for a retired machine.
	excludedByRole bool
	// drains counts the calls of BeginDrain that have not ended.
	drains int

	// peak is the most requests at once since the gate last took the peaks.
	peak                int
	load, publishedLoad cluster.Load

	call call
	// suspendCancelled is set once the gate has asked the host to cancel the suspend under way.
	suspendCancelled bool
	wakeFailedAt     time.Time
	// noRoom is set if that wake failed for lack of resources.
	noRoom       bool
	sleepRetryAt time.Time
	// A machine that refused a connection with dialError is avoided until avoidUntil.
	avoided    bool
	avoidUntil time.Time
	dialError  error

	sleptAs     machine.State // stopped or suspended: how the machine last slept
	wokenAt     time.Time     // set from the gate's wake call until readiness
	readyAt     time.Time     // when endpoint was made
	bootedAt    time.Time     // when the run first became ready, plus the time that it has been suspended
	suspendedAt time.Time     // when the machine was last seen suspended
	// trace follows the wake under way. Once the machine is ready the trace moves to
	// unanswered, until the first request takes it.
	trace, unanswered *Trace
}

// update takes a new status, and reports whether it completes a wake.
func (s *slot) update(status machine.Status, now time.Time) (wake Wake, woke bool) {
	before := s.status
	s.status = status
	s.service = status.Config.Service()
	s.limits = status.Config.Wake.WithDefaults()
	// A promotion lasts through a standby's updates, and a retirement only for one version.
	standby := status.Config.IsStandby()
	firstSeen := s.soft == 0
	if firstSeen || standby != before.Config.IsStandby() || !standby && status.Version != before.Version {
		s.excludedByRole = standby
	}
	s.soft = s.service.Concurrency.Soft()
	s.hard = s.service.Concurrency.Hard()

	if status.State != before.State || status.Booted != before.Booted {
		s.restartIdleTime(before.State, now)
	}
	s.followBoot(&before, now)
	s.unused = status.Prewarming && (s.unused || !before.Prewarming)
	if status.Channels != before.Channels { // a channel is a use of the machine, as a request is
		s.idleSince = now
		s.usedAt = now
		s.unused = false
		s.load.ScalingDown = false
	}
	if status.Addr == "" {
		s.closeRestingStreams()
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

// followBoot keeps bootedAt. Time in suspension does not count, since an app opens no port in it.
func (s *slot) followBoot(before *machine.Status, now time.Time) {
	if before.State == machine.Suspended {
		s.bootedAt = s.bootedAt.Add(now.Sub(s.suspendedAt))
	}
	if s.status.State == machine.Suspended {
		s.suspendedAt = now
	}
	if s.status.Booted && (!before.Booted || s.status.LastExit != before.LastExit) {
		s.bootedAt = now
	}
}

// restartIdleTime follows a change of state. In a stack only a start by the owner counts, since
// the stack's own connections and restarts must not keep it awake.
func (s *slot) restartIdleTime(before machine.State, now time.Time) {
	status := &s.status
	if before == "" || status.State == machine.Starting {
		s.startedByOwner = s.call != wakeCall && status.Failures == 0 && !status.Prewarming
	}
	if status.Config.Stack == nil || s.startedByOwner {
		s.idleSince = now
	}
	if status.State.Asleep() || status.State == machine.Started && status.Booted {
		s.startedByOwner = false
	}
}

// syncEndpoint opens or closes the endpoint to match the machine's readiness.
func (s *slot) syncEndpoint(now time.Time) {
	if !s.status.Ready() || s.call == sleepCall {
		s.closeEndpoint()
	} else if s.endpoint == nil {
		s.endpoint = newEndpoint(&s.status, s.bootedAt)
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
		s.sleptAs = "" // the machine fails a check, so a wait for it is not a wait for a wake
	}
}

// excluded reports whether the machine is to finish its requests, and get no more. Each reason has an owner of its own.
func (s *slot) excluded() bool { return s.excludedByRole || s.drains > 0 || s.status.Cordoned }

func (s *slot) hasRoom() bool {
	return s.endpoint != nil && !s.avoided && !s.excluded() && !s.load.ScalingDown && s.inFlight < s.hard
}

// upOrStarting reports whether the machine takes requests, or soon will without a further wake.
func (s *slot) upOrStarting() bool {
	switch {
	case s.suspendCancelled:
		return true
	case s.call == sleepCall, s.load.ScalingDown, s.excluded():
		return false
	case s.status.State == machine.Started:
		return (s.endpoint != nil || !s.status.Booted) && !s.avoided
	}
	return s.status.State == machine.Starting || s.call == wakeCall
}

// nextChange returns a channel that is closed when the slot may have changed.
func (s *slot) nextChange() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

func (s *slot) announceChange() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// bootsSlowly reports whether the machine is in a boot that is not known to end within the app's patience.
func (s *slot) bootsSlowly(now time.Time) bool {
	if s.endpoint != nil || s.suspendCancelled || s.sleptAs == machine.Suspended {
		return false
	}
	boot := s.status.Timings.Boot.Std()
	left := boot - now.Sub(s.status.Since)
	return boot == 0 || left.Abs() > s.limits.Patience.Std()
}
