package gate

import (
	"context"
	"time"

	"rouse/internal/model/machine"
)

// answerPause is how long a machine must have sent nothing on a raw connection for its answer to count as over.
const answerPause = 250 * time.Millisecond

// Stream is an admitted request that has no end of its own: an event stream, a WebSocket or a
// raw connection. A drain does not wait for it, unless it is a raw connection in mid-exchange.
//
// A connection to a database rests between queries. It then does not keep its machine awake,
// and the next query wakes the machine.
type Stream struct {
	pass Pass
	// disconnect is set if the stream may rest. It must not block.
	disconnect func()

	// The gate's lock guards the rest.
	clientSentAt, machineSentAt time.Time
	resting                     bool
}

// OpenStream marks the request as open-ended, until Close. Close must come before the pass is given back.
func (p Pass) OpenStream() *Stream { return p.openStream(nil) }

// OpenDatabaseStream is OpenStream for a connection that rests between queries. The gate calls
// disconnect, which must not block, if the machine's run ends while the connection rests.
func (p Pass) OpenDatabaseStream(disconnect func()) *Stream {
	if p.passive {
		return p.openStream(nil)
	}
	return p.openStream(disconnect)
}

func (p Pass) openStream(disconnect func()) *Stream {
	stream := &Stream{pass: p, disconnect: disconnect}
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	if p.slot.streams == nil {
		p.slot.streams = map[*Stream]struct{}{}
	}
	p.slot.streams[stream] = struct{}{}
	p.slot.announceChange()
	stream.setRestingLocked(true)
	return stream
}

// Close makes the stream an ordinary request again.
func (s *Stream) Close() {
	s.pass.gate.mu.Lock()
	defer s.pass.gate.mu.Unlock()
	s.setRestingLocked(false)
	delete(s.pass.slot.streams, s)
}

// ClientSends comes before a raw connection's bytes go to the machine. If the machine has gone to
// sleep while the stream rested, ClientSends wakes it, and waits for that within the app's budget.
func (s *Stream) ClientSends(ctx context.Context) error {
	g := s.pass.gate
	g.mu.Lock()
	s.clientSentAt = time.Now()
	rested := s.resting
	s.setRestingLocked(false)
	awake := !rested || s.pass.slot.endpoint != nil
	budget := g.limits.Budget.Std()
	g.mu.Unlock()
	if awake {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	for {
		changed := s.wakeMachine()
		if changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// wakeMachine returns nil if the stream's machine is not suspended, or about to be. Otherwise it
// has the machine woken, and returns a channel that is closed when the machine may have changed.
func (s *Stream) wakeMachine() <-chan struct{} {
	g := s.pass.gate
	slot := s.pass.slot
	g.mu.Lock()
	defer g.mu.Unlock()
	state := slot.status.State
	suspended := state == machine.Suspended || state == machine.Suspending || state == machine.Starting
	if g.findLocked(slot.status.ID) != slot || !suspended && slot.call != sleepCall {
		return nil
	}
	now := time.Now()
	if state == machine.Suspending {
		g.cancelSuspendOfLocked(slot)
	} else if state == machine.Suspended && slot.call == noCall && !now.Before(slot.wakeAllowedAt()) {
		g.wakeSlotLocked(slot, machine.WakeCause{Reason: "a query came on an open connection"}, now, now)
	}
	return slot.nextChange()
}

// MachineSent follows a raw connection's bytes from the machine. complete is set if the bytes may
// be the end of a database's answer.
func (s *Stream) MachineSent(complete bool) {
	s.pass.gate.mu.Lock()
	defer s.pass.gate.mu.Unlock()
	s.machineSentAt = time.Now()
	if complete {
		s.setRestingLocked(true)
	}
	if s.resting {
		s.pass.slot.idleSince = s.machineSentAt
		s.pass.slot.usedAt = s.machineSentAt
	}
}

func (s *Stream) setRestingLocked(resting bool) {
	if s.disconnect == nil || s.resting == resting {
		return
	}
	s.resting = resting
	slot := s.pass.slot
	if resting {
		slot.resting++
		slot.passive++
		slot.idleSince = time.Now()
	} else {
		slot.resting--
		slot.passive--
	}
}

// busyLocked reports whether a drain that began at the given time has to wait for the stream. It
// waits for the answer to what the client had sent by then, and not for later exchanges, which may never end.
func (s *Stream) busyLocked(began, now time.Time) bool {
	if s.clientSentAt.IsZero() || s.resting {
		return false
	}
	if s.clientSentAt.After(s.machineSentAt) {
		return true
	}
	return s.clientSentAt.Before(began) && now.Sub(s.machineSentAt) < answerPause
}

// closeRestingStreams is for a run that has ended. A VM that was discarded as a snapshot has closed none of its connections.
func (s *slot) closeRestingStreams() {
	for stream := range s.streams {
		if stream.resting {
			stream.disconnect()
		}
	}
}
