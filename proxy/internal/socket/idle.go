package socket

import (
	"errors"
	"math"
	"sync/atomic"
	"time"
)

// The ways in which a wait is given up.
var (
	ErrIdleTimeout = errors.New("nothing was sent or received for too long")
	ErrHungUp      = errors.New("the client hung up")
)

// A client is checked for a hang-up soon after its exchange falls silent, and
// less often as the silence grows.
const (
	firstHangUpCheck   = 250 * time.Millisecond
	slowestHangUpCheck = 5 * time.Second
)

// NoLimit is an IdleTimer's limit for a wait that something else bounds.
const NoLimit = time.Duration(math.MaxInt64 / 4)

var (
	epoch   = time.Now().Add(-time.Second) // so that no Instant is zero
	longAgo = time.Unix(1, 0)
)

// Instant is a reading of the monotonic clock, cheaper to take than time.Now.
type Instant time.Duration

// Now returns the current Instant.
func Now() Instant { return Instant(time.Since(epoch)) }

// Add returns the instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Time converts i.
func (i Instant) Time() time.Time { return epoch.Add(time.Duration(i)) }

// IdleTimer ends the waits of the connections and streams that share it, once none
// of them has moved a byte for its limit.
type IdleTimer struct {
	limit      time.Duration
	lastActive atomic.Int64
}

// Start sets the limit and counts from now. Nothing may be waiting under the timer.
func (t *IdleTimer) Start(limit time.Duration) {
	t.limit = min(limit, NoLimit)
	t.lastActive.Store(int64(Now()))
}

// SetLimit is Start, counting from the last byte that moved. It saves a reading of the clock.
func (t *IdleTimer) SetLimit(limit time.Duration) { t.limit = min(limit, NoLimit) }

// Limit returns the limit that Start set.
func (t *IdleTimer) Limit() time.Duration { return t.limit }

// LastActive returns when a byte last moved, or Start was called.
func (t *IdleTimer) LastActive() Instant { return Instant(t.lastActive.Load()) }

// Watch is what bounds a wait. The zero value bounds none.
type Watch struct {
	Timer *IdleTimer
	// Client, if set, also ends the wait by hanging up.
	Client *Conn
}

// Touch records that a byte has moved.
func (w Watch) Touch() {
	if w.Timer != nil {
		w.Timer.lastActive.Store(int64(Now()))
	}
}

// FirstCheck returns when a wait that begins now must first call Check.
func (w Watch) FirstCheck() Instant {
	switch {
	case w.Timer == nil:
		return Instant(NoLimit)
	case w.Client == nil:
		return w.Timer.LastActive().Add(w.Timer.limit)
	}
	return w.Timer.LastActive().Add(min(w.Timer.limit, firstHangUpCheck))
}

// NextCheck returns when a wait that has just called Check must call it again.
func (w Watch) NextCheck() Instant {
	if w.Timer == nil || w.Client == nil {
		return w.FirstCheck()
	}
	now := Now()
	moved := w.Timer.LastActive()
	pause := min(max(now.Sub(moved), firstHangUpCheck), slowestHangUpCheck)
	return min(moved.Add(w.Timer.limit), now.Add(pause))
}

// Check returns why a wait must end, or nil. It may be called early. A client that
// has only closed its sending side is served as long as bytes flow.
func (w Watch) Check() error {
	if w.Timer == nil {
		return nil
	}
	switch idle := Now().Sub(w.Timer.LastActive()); {
	case idle >= w.Timer.limit:
		return ErrIdleTimeout
	case idle >= firstHangUpCheck && w.Client != nil && w.Client.HungUp():
		return ErrHungUp
	}
	return nil
}

// arm makes sure that the socket's deadline is no later than due. An earlier
// one is left to fire and be replaced, so a busy connection sets a deadline now
// and then, and not on every read and write.
func arm(armed *Instant, due Instant, setDeadline func(time.Time) error) error {
	if *armed != 0 && *armed <= due {
		return nil
	}
	*armed = due
	if due >= Instant(NoLimit) {
		return setDeadline(time.Time{})
	}
	return setDeadline(due.Time())
}
