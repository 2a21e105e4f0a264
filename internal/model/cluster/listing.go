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
	// Retired is set if its owner gave this version up while its host was away, or a deploy has missed it.
	Retired bool
	// HeardAt is when this node last got a change to the spec or the condition.
	HeardAt time.Time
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

// Replacements returns the owner's machines that carry on for a retired one, oldest first.
func (m *Listing) Replacements(all []Listing) []Listing {
	return slices.DeleteFunc(slices.Clone(all), func(other Listing) bool {
		return other.Retired || other.OnDemand || other.Config.IsStandby() || other.Config.Group() != m.Config.Group()
	})
}

// Superseded reports whether a machine is retired, and is not needed after all because
// the hosts of all its heirs are down.
func (m *Listing) Superseded(all []Listing, alive func(host string) bool) bool {
	if !m.Retired {
		return false
	}
	heirs := m.Replacements(all)
	return len(heirs) == 0 || slices.ContainsFunc(heirs, func(heir Listing) bool { return alive(heir.Host) })
}
