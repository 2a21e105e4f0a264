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

// The phases of a wake, each named for what it waited for.
const (
	phaseRoute   = "route"   // the way from the edge to this gate's decision
	phasePrepare = "prepare" // an earlier operation, room on the host, or a new machine's files
	phaseStart   = "start"   // the driver
	phaseReady   = "ready"   // the app's checks
	phaseRespond = "respond" // the head of the app's first response
)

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

// Answered ends the trace with the response to the first request. A machine is placed
// before its host has seen a request, so for a placed machine this request is the cause too.
func (t *Trace) Answered(status int, request machine.WakeCause, arrived time.Time) {
	t.buffer.mu.Lock()
	defer t.buffer.mu.Unlock()
	r := &t.record
	if arrived.After(t.last) {
		return // the request came after the wake, and never waited
	}
	if r.From == admission.FromPlaced {
		r.Cause = request
		if arrived.Before(r.At) {
			r.Phases = slices.Insert(r.Phases, 0, phase(phaseRoute, arrived, r.At))
			r.At = arrived
		}
	}
	r.Phases = append(r.Phases, phase(phaseRespond, t.last, time.Now()))
	r.Status = status
}

// Traces returns up to limit of the host's latest wakes, newest first. An empty app means all.
func (gs *Gates) Traces(app string, limit int) (found []machine.WakeTrace) {
	gs.traces.mu.Lock()
	defer gs.traces.mu.Unlock()
	for _, t := range slices.Backward(gs.traces.latest) {
		if record := t.record; len(found) < limit && (app == "" || app == record.App) {
			record.Phases = append([]machine.Phase{}, record.Phases...)
			record.At = record.At.UTC()
			found = append(found, record)
		}
	}
	return found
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
		cause := machine.WakeCause{Reason: "requests needed a machine in its region"}
		s.trace = g.gates.traces.begin(status, admission.FromPlaced, cause, status.CreatedAt)
	}
	if s.endpoint == nil {
		s.unanswered = nil
	}
	switch {
	case s.trace == nil, status.State == before:
	case status.State == machine.Starting:
		s.trace.mark(phasePrepare, now)
	case status.State == machine.Started:
		s.trace.mark(phaseStart, now)
	case s.crashed():
		s.trace.mark(phaseReady, now)
		s.abandonTrace("the machine " + status.LastExit.String())
	case before == machine.Started:
		s.trace.mark(phaseReady, now)
		s.abandonTrace("the machine was " + string(status.State) + " before it was ready")
	}
	if s.trace != nil && s.endpoint != nil {
		s.trace.mark(phaseReady, now)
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
