package hostd

import (
	"context"
	"maps"
	"runtime"
	"time"

	"rouse/internal/model/machine"
)

// To prewarm a machine is to boot it while no request waits, so that it can be suspended and the
// next request only has to resume it. The host boots the machine. The gate suspends it once it is
// ready, unless a request has come meanwhile. A warm standby is suspended by its watcher.

const (
	// prewarmRetry is the pause after a prewarm that did not begin, as for want of room.
	prewarmRetry = 30 * time.Second
	// prewarmTimeout is how long one boot may keep the next from beginning.
	prewarmTimeout = 2 * time.Minute
)

// Rewarm stops a warm standby, which ends its connections, and has it prewarmed.
func (h *Host) Rewarm(ctx context.Context, id string) error {
	return h.command(ctx, id, func(m *machineActor) error { return m.runStop(machine.SourceHost, machine.Stop{}) })
}

// keepStandbyWarm requests a prewarm for a warm standby whose operation has left it with no run.
func (m *machineActor) keepStandbyWarm() {
	stoppedBy := func(source machine.Source) bool { return m.Intent.Operation == opStop && m.Intent.Source == source }
	switch {
	case !m.spec.Config.IsWarmStandby(), stoppedBy(machine.SourceUser):
	case stoppedBy(machine.SourceProxy): // the standby must not take back the room that it was evicted for
		m.requestPrewarm(time.Now().UTC().Add(prewarmRetry))
	default:
		m.requestPrewarm(time.Now().UTC())
	}
}

// requestPrewarm makes the machine due for a prewarm, if a request or a failover could wake it.
// The next commit stores that. Of the machines whose time has come, the latest goes first.
func (m *machineActor) requestPrewarm(due time.Time) {
	config := &m.spec.Config
	wakesForRequests := config.Service() != nil && config.Service().Autostarts() && !config.IsStandby()
	if wakesForRequests || config.IsWarmStandby() {
		m.PrewarmDue = due
	}
}

func (m *machineActor) cancelPrewarm() error {
	due := m.PrewarmDue
	if due.IsZero() {
		return nil
	}
	m.PrewarmDue = time.Time{}
	if err := m.commit(); err != nil {
		m.PrewarmDue = due
		return err
	}
	m.publish()
	return nil
}

// prewarmRequest tells one request for a prewarm from a later one for the same machine.
type prewarmRequest struct {
	id  string
	due time.Time
}

// prewarmDueMachines prewarms machines until the host closes. It boots as many at once as the
// server has cores, and takes the most recently used first.
func (h *Host) prewarmDueMachines() {
	booting := make(chan struct{}, runtime.GOMAXPROCS(0))
	begun := map[prewarmRequest]time.Time{}
	for {
		select {
		case booting <- struct{}{}:
		case <-h.ctx.Done():
			return
		}
		m := h.awaitDueMachine(begun)
		if m == nil {
			return
		}
		h.tasks.Go(func() {
			defer func() { <-booting }()
			m.prewarm()
		})
	}
}

// awaitDueMachine returns the most recently used machine that is due, and adds its request to
// begun. It returns nil when the host closes.
func (h *Host) awaitDueMachine(begun map[prewarmRequest]time.Time) *machineActor {
	for {
		maps.DeleteFunc(begun, func(_ prewarmRequest, at time.Time) bool { return time.Since(at) >= prewarmRetry })
		var next *machineActor
		var latest prewarmRequest
		postponed := false
		for _, m := range h.actors() {
			status := m.currentStatus()
			request := prewarmRequest{status.ID, status.PrewarmDue}
			if time.Until(request.due) > 0 {
				postponed = true
			} else if begun[request].IsZero() && request.due.After(latest.due) {
				next = m
				latest = request
			}
		}
		if next != nil {
			begun[latest] = time.Now()
			return next
		}
		var retry <-chan time.Time
		if len(begun) > 0 || postponed {
			retry = time.After(prewarmRetry)
		}
		select {
		case <-h.prewarmRequested:
		case <-retry:
		case <-h.ctx.Done():
			return nil
		}
	}
}

// prewarm boots the machine, and returns when the boot is over. It stops no other machine to make room.
func (m *machineActor) prewarm() {
	h := m.host
	ctx, cancel := context.WithTimeout(h.ctx, prewarmTimeout)
	defer cancel()
	err := m.withOpLock(ctx, func() error {
		if m.PrewarmDue.IsZero() || hasRun(m) {
			return nil
		}
		neverEvict := func(context.Context, machine.Resources) bool { return false }
		if short := m.reservation.Reserve(ctx, m.spec.Config.Guest.Needs(), neverEvict); short != (machine.Resources{}) {
			return h.errNoRoom("lacks " + short.String())
		}
		m.prewarming = true
		return m.runOperation(intent{Operation: opStart, Source: machine.SourceHost, Launch: true})
	})
	status := m.currentStatus()
	if err != nil {
		h.opts.Logger.Debug("a machine was not prewarmed", "app", status.App, "machine", status.ID, "error", err)
		return
	}
	// The wait only paces the boots, so how it ends does not matter.
	_, _ = h.Wait(ctx, status.ID, func(s machine.Status) bool { return s.State != machine.Started || s.Booted })
}
