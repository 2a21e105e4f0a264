package machine

// IsStandby reports whether the machine stays stopped until the host of a machine that it
// watches is lost.
func (c *Config) IsStandby() bool { return len(c.Standbys) > 0 }

// WantsStandby reports whether deploys keep a standby for the machine. One with a
// volume gets none, since a standby would not have its data.
func (c *Config) WantsStandby() bool {
	return len(c.Mounts) == 0 && (c.Wake.Standby == nil || *c.Wake.Standby)
}

// WithoutStandbys returns the config without its standbys list, so that it is no standby's.
func (c Config) WithoutStandbys() Config {
	c.Standbys = nil
	return c
}

// Group returns the machine's process group, if a deploy made it.
func (c *Config) Group() string { return c.Metadata[MetadataProcessGroup] }
