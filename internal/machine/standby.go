package machine

import "slices"

// IsStandby reports whether the machine stays stopped until the host of one that
// it watches is lost.
func (c *Config) IsStandby() bool { return len(c.Standbys) > 0 }

// WantsStandby reports whether deploys keep a standby for the machine.
func (c *Config) WantsStandby() bool { return c.Wake.Standby == nil || *c.Wake.Standby }

// Plain returns the config without its ties to other machines.
func (c Config) Plain() Config {
	c.Standbys, c.Replaces = nil, nil
	return c
}

// Successor returns the machine that has taken the place of m, or nil. Only one on
// a live host counts.
func Successor(m *Spec, all []Listing, alive func(host string) bool) *Listing {
	for i := range all {
		if other := &all[i]; !other.OnDemand && slices.Contains(other.Config.Replaces, m.Version) && alive(other.Host) {
			return other
		}
	}
	return nil
}

// Reach is what came of trying to reach a host.
type Reach uint8

// The values of Reach travel between nodes.
const (
	// NotTried is also the word of witnesses when none answers.
	NotTried Reach = iota
	Reached
	// Refused means that the server is there, and its node is not.
	Refused
	Silent
)
