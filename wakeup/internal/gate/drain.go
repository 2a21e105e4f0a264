package gate

import (
	"context"
	"time"

	"rouse/internal/model/machine"
)

const (
	// drainPoll is how often a drain looks whether raw connections have gone quiet.
	drainPoll = 50 * time.Millisecond
	// drainReportAfter is how long a drain waits before it logs what it is waiting for.
	drainReportAfter = time.Second
)

// Drain returns when a machine has no request in flight, or ctx ends. It does not wait for
// open-ended streams or idle connections, since only the app can end those.
func (gs *Gates) Drain(ctx context.Context, app, id string) {
	g := gs.gate(app)
	if g == nil {
		return
	}
	began := time.Now()
	reported := false
	for {
		inFlight, changed := g.inFlight(id, began)
		if inFlight.Requests == 0 {
			return
		}
		if !reported && time.Since(began) >= drainReportAfter {
			reported = true
			deadline, _ := ctx.Deadline()
			gs.opts.Logger.Info("a drain is waiting for requests", "app", app, "machine", id, "requests", inFlight.Requests, "until", deadline)
		}
		select {
		case <-changed:
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return
		}
	}
}

// InFlight returns what a machine is serving now.
func (gs *Gates) InFlight(app, id string) (inFlight machine.InFlight) {
	if g := gs.gate(app); g != nil {
		inFlight, _ = g.inFlight(id, time.Now())
	}
	return inFlight
}

// inFlight counts a machine's requests for a drain that began at the given time. It also returns
// a channel that is closed when the count may have changed.
func (g *Gate) inFlight(id string, began time.Time) (inFlight machine.InFlight, changed <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.findLocked(id)
	if s == nil || s.inFlight == 0 {
		return inFlight, nil
	}
	inFlight.Streams = s.quietStreams(began, time.Now())
	inFlight.Requests = s.inFlight - inFlight.Streams
	return inFlight, s.nextChange()
}

// quietStreams counts the streams that a drain which began at the given time need not wait for.
func (s *slot) quietStreams(began, now time.Time) int {
	count := s.carried.Streams
	for stream := range s.streams {
		if !stream.busyLocked(began, now) {
			count++
		}
	}
	return count
}
