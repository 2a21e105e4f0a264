package gate

import (
	"slices"
	"sync"
	"time"

	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
)

// keptTraces is how many wakes a host remembers, for all its apps together.
const keptTraces = 1000

// traceBuffer is a host's latest wakes.
type traceBuffer struct {
	mu     sync.Mutex // guards the rest, and each Trace; no other lock is taken under it
	latest []*Trace   // oldest first
}

// Trace is the record of a wake, as it is being written.
type Trace struct {
	buffer *traceBuffer
	record machine.WakeTrace
	// last is when the latest phase ended.
	last time.Time
	// awaitsResponse is set while the machine has the first request, and has not answered it.
	awaitsResponse bool
}

func (ts *traceBuffer) begin(status *machine.Status, from string, cause machine.WakeCause, at time.Time) *Trace {
	record := machine.WakeTrace{
		App:     status.App,
		Machine: status.ID,
		Host:    status.Host,
		Region:  status.Region,
		From:    from,
		Cause:   cause,
		At:      at,
	}
	t := &Trace{buffer: ts, record: record, last: at}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.latest = append(ts.latest[max(len(ts.latest)+1-keptTraces, 0):], t)
	return t
}

func phase(name string, from, to time.Time) machine.Phase {
	return machine.Phase{Name: name, MS: float64(max(to.Sub(from), 0).Microseconds()) / 1000}
}

// mark ends a phase.
func (t *Trace) mark(name string, now time.Time) {
	t.buffer.mu.Lock()
	defer t.buffer.mu.Unlock()
	t.record.Phases = append(t.record.Phases, phase(name, t.last, now))
	t.last = now
}

// unknownPlacementCause stands until the host learns what a machine was placed for.
var unknownPlacementCause = machine.WakeCause{Reason: "requests needed a machine in its region"}

// SetPlacementCause names what a machine was placed for, in the trace of its first wake.
func (gs *Gates) SetPlacementCause(id string, cause machine.WakeCause) {
	gs.traces.mu.Lock()
	defer gs.traces.mu.Unlock()
	for _, t := range gs.traces.latest {
		if t.record.Machine == id && t.record.From == admission.FromPlaced {
			t.record.Cause = cause
		}
	}
}

// AwaitResponse keeps the wake pending while the machine has its first request, until Answered or EndWait.
func (t *Trace) AwaitResponse(arrived time.Time) {
	t.buffer.mu.Lock()
	defer t.buffer.mu.Unlock()
	t.awaitsResponse = !arrived.After(t.last) // a request that came after the wake is no part of it
}

// EndWait ends the trace as failed, if the first request is over and was not answered.
func (t *Trace) EndWait() {
	t.buffer.mu.Lock()
	defer t.buffer.mu.Unlock()
	if t.awaitsResponse {
		t.awaitsResponse = false
		t.record.Phases = append(t.record.Phases, phase(machine.PhaseRespond, t.last, time.Now()))
		t.record.Error = "the first request ended without a response"
	}
}

// Answered ends the trace with the response to the first request. A node of release 1.0.0 does
// not pass on why it places a machine, and this request then stands for the cause.
func (t *Trace) Answered(status int, request machine.WakeCause, arrived time.Time) {
	t.buffer.mu.Lock()
	defer t.buffer.mu.Unlock()
	r := &t.record
	t.awaitsResponse = false
	if arrived.After(t.last) {
		return // the request came after the wake, and never waited
	}
	if r.Cause == unknownPlacementCause {
		r.Cause = request
	}
	if r.From == admission.FromPlaced && arrived.Before(r.At) {
		r.Phases = slices.Insert(r.Phases, 0, phase(machine.PhaseRoute, arrived, r.At))
		r.At = arrived
	}
	r.Phases = append(r.Phases, phase(machine.PhaseRespond, t.last, time.Now()))
	r.Status = status
}

// Traces returns up to limit of the host's latest wakes, newest first. An empty app means all.
func (gs *Gates) Traces(app string, limit int) (found []machine.WakeTrace) {
	gs.traces.mu.Lock()
	defer gs.traces.mu.Unlock()
	now := time.Now()
	for _, t := range slices.Backward(gs.traces.latest) {
		if len(found) < limit && (app == "" || app == t.record.App) {
			found = append(found, t.snapshotLocked(now))
		}
	}
	return found
}

// snapshotLocked returns a copy of the record, with any phase that is under way.
func (t *Trace) snapshotLocked(now time.Time) machine.WakeTrace {
	record := t.record
	record.Phases = append([]machine.Phase{}, record.Phases...)
	record.AddPendingPhase(now)
	if t.awaitsResponse {
		record.Phases = append(record.Phases, phase(machine.PhaseRespond, t.last, now))
		record.Pending = true
	}
	record.At = record.At.UTC()
	return record
}

// causeLocked describes the request with this Want that has waited longest.
func (g *Gate) causeLocked(want admission.Want, now time.Time) (cause machine.WakeCause, arrived time.Time) {
	for e := g.queue.Front(); e != nil; e = e.Next() {
		if w := waiterAt(e); w.want == want && w.cause != nil {
			return *w.cause, w.arrived
		}
	}
	return machine.WakeCause{Reason: "its other machines were over their soft limit"}, now
}

// traceLocked follows a machine through its wake.
func (g *Gate) traceLocked(s *slot, before machine.State, now time.Time) {
	status := &s.status
	if before == "" && status.OnDemand && status.State == machine.Starting {
		s.trace = g.gates.traces.begin(status, admission.FromPlaced, unknownPlacementCause, status.CreatedAt)
	}
	if s.endpoint == nil {
		s.unanswered = nil
	}
	switch {
	case s.trace == nil, status.State == before:
	case status.State == machine.Starting:
		s.trace.mark(machine.PhasePrepare, now)
	case status.State == machine.Started:
		s.trace.mark(machine.PhaseStart, now)
	case s.crashed():
		s.trace.mark(machine.PhaseReady, now)
		s.abandonTrace("the machine " + status.LastExit.String())
	case before == machine.Started:
		s.trace.mark(machine.PhaseReady, now)
		s.abandonTrace("the machine was " + string(status.State) + " before it was ready")
	}
	if s.trace != nil && s.endpoint != nil {
		s.trace.mark(machine.PhaseReady, now)
		s.unanswered = s.trace
		s.trace = nil
	}
}

func (s *slot) abandonTrace(reason string) {
	if t := s.trace; t != nil {
		t.buffer.mu.Lock()
		defer t.buffer.mu.Unlock()
		t.record.Error = reason
		s.trace = nil
	}
}
