package wire

import (
	"errors"
	"sync/atomic"
	"time"
)

// The ways in which a wait is given up.
var (
	ErrSilent = errors.New("nothing was sent or received for too long")
	ErrHungUp = errors.New("the client hung up")
)

// A client is checked for a hang-up soon after its exchange falls silent, and
// less often as the silence grows.
const (
	firstHangUpCheck   = 250 * time.Millisecond
	slowestHangUpCheck = 5 * time.Second
)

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

// Watchdog ends the waits of the connections that share it once none of them
// has moved a byte for its limit.
type Watchdog struct {
	limit time.Duration
	moved atomic.Int64
}

// Start sets the limit and counts from now. No connection may be waiting.
func (d *Watchdog) Start(limit time.Duration) {
	d.limit = limit
	d.touch()
}

// Limit returns the limit that Start set.
func (d *Watchdog) Limit() time.Duration { return d.limit }

// Moved returns when a byte last moved, or Start was called.
func (d *Watchdog) Moved() Instant { return Instant(d.moved.Load()) }

func (d *Watchdog) touch() { d.moved.Store(int64(Now())) }

// arm makes sure that the socket's deadline is no later than due. An earlier
// one is left to fire and be replaced, so a busy connection sets a deadline now
// and then, and not on every read and write.
func arm(armed *Instant, due Instant, setDeadline func(time.Time) error) error {
	if *armed != 0 && *armed <= due {
		return nil
	}
	*armed = due
	return setDeadline(due.Time())
}

// firstCheck returns when a wait that begins now must first be checked.
func (c *Conn) firstCheck() Instant {
	if c.client == nil {
		return c.dog.Moved().Add(c.dog.limit)
	}
	return c.dog.Moved().Add(min(c.dog.limit, firstHangUpCheck))
}

// nextCheck returns when a wait that has just been checked is checked again.
func (c *Conn) nextCheck() Instant {
	moved := c.dog.Moved()
	if c.client == nil {
		return moved.Add(c.dog.limit)
	}
	now := Now()
	return min(moved.Add(c.dog.limit), now.Add(min(max(now.Sub(moved), firstHangUpCheck), slowestHangUpCheck)))
}

// check may be called early, by a deadline left from an earlier wait. A client
// that has only closed its sending side is served as long as bytes flow.
func (c *Conn) check() error {
	switch silence := Now().Sub(c.dog.Moved()); {
	case silence >= c.dog.limit:
		return ErrSilent
	case silence >= firstHangUpCheck && c.client != nil && c.client.HungUp():
		return ErrHungUp
	}
	return nil
}
