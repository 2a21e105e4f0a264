package cluster

import (
	"slices"
	"time"

	"rouse/internal/model/machine"
)

// Listing is a machine as the rest of the cluster knows it. It may be out of
// date: only the machine's host has the facts.
type Listing struct {
	*machine.Spec
	Host string
	machine.Condition
	Load Load
	// Retired is set if this version was replaced while its host was unreachable, or a deploy has missed it.
	Retired bool
	// HeardAt is when this node last got a change to the spec or the condition.
	HeardAt time.Time
}

// Load is how busy a running machine has been, as its gate counted.
type Load struct {
	// Measured is set once the machine has run for a whole Wake.Idle. Peak is then the most
	// requests that it had at once during the latest such period.
	Measured bool `json:"measured,omitempty"`
	Peak     int  `json:"peak,omitempty"`
	// ScalingDown is set while the machine finishes its requests in order to sleep.
	ScalingDown bool `json:"excess,omitempty"`
}

// Replacements returns the owner's machines that serve in place of a retired machine, oldest first.
func (m *Listing) Replacements(all []Listing) []Listing {
	return slices.DeleteFunc(slices.Clone(all), func(other Listing) bool {
		return other.Retired || other.OnDemand || other.Config.IsStandby() || other.Config.Group() != m.Config.Group()
	})
}

// Superseded reports whether a retired machine can go. It cannot while the hosts of all its
// replacements are down.
func (m *Listing) Superseded(all []Listing, alive func(host string) bool) bool {
	if !m.Retired {
		return false
	}
	replacements := m.Replacements(all)
	return len(replacements) == 0 || slices.ContainsFunc(replacements, func(replacement Listing) bool { return alive(replacement.Host) })
}
