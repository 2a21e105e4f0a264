package machine

import (
	"cmp"
	"time"
)

// Listing is a machine as the rest of the cluster knows it. It may be out of
// date: only the machine's host has the facts.
type Listing struct {
	*Spec
	Host string
	Condition
	Load Load
	// Retired is set if its owner gave this version up while its host was away, or a deploy has missed it.
	Retired bool
	// HeardAt is when this node last got a change to the spec or the condition.
	HeardAt time.Time
}

// Condition is the part of a Status that hosts publish as it changes.
type Condition struct {
	State State     `json:"state"`
	Since time.Time `json:"since"`
	Ready bool      `json:"ready,omitempty"`
	// Unhealthy is set while the machine crashes, or fails a check that it had passed.
	Unhealthy bool     `json:"ailing,omitempty"`
	Timings   Timings  `json:"timings,omitzero"`
	FreedMB   int      `json:"freed_mb,omitempty"`
	Slept     Duration `json:"slept,omitempty"`
}

// Condition returns what the host publishes of s.
func (s *Status) Condition() Condition {
	ready := s.Ready()
	return Condition{
		State: s.State, Since: s.Since, Ready: ready, Timings: s.Timings, FreedMB: s.FreedMB, Slept: s.Slept,
		Unhealthy: !ready && (s.Failures > 0 || s.State == Started && s.Booted),
	}
}

// Timings is how long a machine last took over each way of getting ready. Zero
// means that it was not measured.
type Timings struct {
	Create Duration `json:"create,omitempty"`
	Boot   Duration `json:"boot,omitempty"`
	Resume Duration `json:"resume,omitempty"`
}

// WakeTime returns how long the machine is expected to take to become ready.
func (c *Condition) WakeTime() time.Duration {
	if c.State == Suspended || c.State == Suspending {
		return c.Timings.Resume.Std()
	}
	return c.Timings.Boot.Std()
}

// Load is how busy a running machine has been, as its gate counted.
type Load struct {
	// Measured is set once the machine has run for a whole idle time, and Peak is
	// then the most requests that it had at once during the last one.
	Measured bool `json:"measured,omitempty"`
	Peak     int  `json:"peak,omitempty"`
	// ScalingDown is set while the machine finishes its requests in order to sleep.
	ScalingDown bool `json:"excess,omitempty"`
}

// ByAge orders machines oldest first, alike on every node.
func ByAge(a, b *Spec) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) }
