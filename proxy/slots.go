package proxy

import (
	"sync/atomic"

	"rouse/internal/base/tasks"
)

// connSlots caps a node's connections and streams together. Taking and releasing a slot take no lock.
type connSlots struct {
	size int64
	used atomic.Int64
	// freed gets a token with a release while waiting is above zero.
	freed   chan struct{}
	waiting atomic.Int64
}

func (s *connSlots) takeBelow(limit int64) bool {
	for used := s.used.Load(); used < limit; used = s.used.Load() {
		if s.used.CompareAndSwap(used, used+1) {
			return true
		}
	}
	return false
}

// takeForStream takes a slot for a stream. A visitor's stream leaves the last quarter of the slots to connections and to other edges.
func (s *connSlots) takeForStream(fromEdge bool) bool {
	if fromEdge {
		return s.takeBelow(s.size)
	}
	return s.takeBelow(s.size * 3 / 4)
}

// await takes a slot for a connection. It reports false if stop is closed while there is none.
func (s *connSlots) await(stop <-chan struct{}) bool {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	for !s.takeBelow(s.size) {
		select {
		case <-s.freed:
		case <-stop:
			return false
		}
	}
	tasks.Signal(s.freed) // one token may have stood for several releases
	return true
}

func (s *connSlots) release() {
	s.used.Add(-1)
	if s.waiting.Load() > 0 {
		tasks.Signal(s.freed)
	}
}
