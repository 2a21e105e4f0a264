package machine

// PrimaryRegion returns the region that the config names as primary, or else that of the
// app's oldest machine.
func (c *Config) PrimaryRegion(oldest *Spec) string {
	if primary := c.Env[EnvPrimaryRegion]; primary != "" {
		return primary
	}
	return oldest.Region
}

// ShuttingDown reports whether the machine's run is being ended or suspended, after which
// the machine can be started again.
func (s State) ShuttingDown() bool { return s == Stopping || s == Suspending || s == Replacing }
