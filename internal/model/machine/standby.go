package machine

import "slices"

// IsStandby reports whether the machine stays stopped until the host of one that
// it watches is lost.
func (c *Config) IsStandby() bool { return len(c.Standbys) > 0 }

// WantsStandby reports whether deploys keep a standby for the machine. One with a
// volume gets none, since a standby would not have its data.
func (c *Config) WantsStandby() bool {
	return len(c.Mounts) == 0 && (c.Wake.Standby == nil || *c.Wake.Standby)
}

// WithoutStandbys returns the config of a machine that is no standby.
func (c Config) WithoutStandbys() Config {
	c.Standbys = nil
	return c
}

// Group returns the machine's process group, if a deploy made it.
func (c *Config) Group() string { return c.Metadata[MetadataProcessGroup] }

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

// Reachability is what came of trying to reach a host.
type Reachability uint8

// The values of Reach travel between nodes.
const (
	// NotTried is also the word of witnesses when none answers.
	NotTried Reachability = iota
	Reached
	// Refused means that the server is there, and its node is not.
	Refused
	TimedOut
)
