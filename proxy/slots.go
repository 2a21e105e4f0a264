package proxy

import (
	"sync/atomic"
	"time"

	"rouse/internal/base/shed"
	"rouse/internal/base/tasks"
)

// connSlots caps a node's connections and streams together. Taking and releasing a slot take no lock.
//
// Visitors' connections, their streams and other edges share the slots. Each class can have a reserve of
// an eighth more when the others have taken them all, so none keeps another out.
type connSlots struct {
	size int64
	used atomic.Int64

	// forApps is the sum of the routes' slots.
	forApps                  atomic.Int64
	visitors, streams, edges slotClass
	// pressure gets a token when a slot above the high-water mark is wanted.
	pressure chan struct{}
}

// slotClass is one class's part of connSlots.
type slotClass struct {
	all  *connSlots
	used atomic.Int64
	// freed gets a token with a release while waiting is above zero.
	freed   chan struct{}
	waiting atomic.Int64
}

func newConnSlots(size int) *connSlots {
	s := &connSlots{size: int64(size), pressure: make(chan struct{}, 1)}
	for _, class := range []*slotClass{&s.visitors, &s.streams, &s.edges} {
		class.all = s
		class.freed = make(chan struct{}, 1)
	}
	return s
}

func (s *connSlots) of(edge bool) *slotClass {
	if edge {
		return &s.edges
	}
	return &s.visitors
}

// forStream returns the class of a stream, on a link or from a visitor.
func (s *connSlots) forStream(edge bool) *slotClass {
	if edge {
		return &s.edges
	}
	return &s.streams
}

func (s *connSlots) underPressure() bool { return s.used.Load() > int64(shed.HighWater(int(s.size))) }

// allowsApp reports whether one app may have so many of the slots that all apps have. It may have half
// of what the other apps leave, so however many are greedy, some slots stay free.
func (s *connSlots) allowsApp(own, all int64) bool {
	others := max(all-own, 0)
	return own <= max((s.size-others)/2, s.size/16, 1)
}

// take takes a slot if there is one.
func (c *slotClass) take() bool {
	s := c.all
	own := c.used.Add(1)
	used := s.used.Add(1)
	if used > int64(shed.HighWater(int(s.size))) {
		tasks.Signal(s.pressure)
	}
	if used <= s.size || own <= s.size/8 {
		return true
	}
	c.used.Add(-1)
	s.used.Add(-1)
	return false
}

// force takes a slot even if there is none.
func (c *slotClass) force() {
	c.used.Add(1)
	c.all.used.Add(1)
}

// await takes a slot for a connection. It reports false if stop is closed while there is none.
func (c *slotClass) await(stop <-chan struct{}) bool {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	for !c.take() {
		select {
		case <-c.freed:
		case <-time.After(acceptRetry): // a take that failed may have hidden a free slot for a moment
		case <-stop:
			return false
		}
	}
	return true
}

func (c *slotClass) release() {
	c.used.Add(-1)
	c.all.used.Add(-1)
	for _, class := range [...]*slotClass{&c.all.visitors, &c.all.edges} {
		if class.waiting.Load() > 0 {
			tasks.Signal(class.freed)
		}
	}
}
