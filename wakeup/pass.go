package wakeup

import "time"

// FromBusy is the Pass.From of a request that waited for a running machine.
const FromBusy = "busy"

// avoidFor is how long a machine that refused a connection gets no request. It
// has most likely just died, and its host is about to say so.
const avoidFor = 10 * time.Millisecond

// Pass lets one request use a machine, which stays awake until the pass is
// given back by exactly one call of Release or Unreachable.
type Pass struct {
	Endpoint *Endpoint
	// From is empty if the request was not held. Otherwise it is the state that
	// the machine woke from, stopped or suspended, or FromBusy.
	From string
	// Trace is set for the first request after a wake, which completes it.
	Trace *Trace

	passive bool
	gate    *Gate
	slot    *slot
}

func (g *Gate) issueLocked(s *slot) Pass {
	s.inFlight++
	s.peak = max(s.peak, s.inFlight)
	pass := Pass{Endpoint: s.endpoint, Trace: s.unanswered, gate: g, slot: s}
	s.unanswered = nil
	return pass
}

// Release ends the request.
func (p Pass) Release() {
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	p.releaseLocked()
	if p.gate.queue.Len() > 0 {
		p.gate.admitWaitersLocked()
		if p.gate.queue.Len() == 0 {
			p.gate.reconcileLocked() // no machine sleeps while requests wait
		}
	} else if (p.slot.load.ScalingDown || p.passive) && p.slot.inFlight == 0 {
		p.gate.reconcileLocked()
	}
}

// Unreachable gives the pass back because the machine took no connection. The
// error is shown to visitors whose budget runs out.
func (p Pass) Unreachable(err error) {
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	p.releaseLocked()
	if p.slot.endpoint == p.Endpoint {
		p.slot.avoidUntil = time.Now().Add(avoidFor)
		p.slot.dialError = err
	}
	p.gate.reconcileLocked()
}

// releaseLocked leaves the timer alone: one is always set for a machine that
// could sleep, and finds the later time when it fires.
func (p Pass) releaseLocked() {
	s := p.slot
	s.inFlight--
	if p.passive {
		s.passive--
	} else if s.inFlight == s.passive {
		s.idleSince = time.Now()
		s.usedAt = s.idleSince
	}
	if s.inFlight == 0 && s.drained != nil {
		close(s.drained)
		s.drained = nil
	}
}
