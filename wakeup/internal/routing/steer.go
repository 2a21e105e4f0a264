package routing

import (
	"slices"

	"rouse/wakeup/internal/admission"
)

// Steer limits a search to some of an app's machines, as a visitor or a replay has asked.
// The zero value accepts any machine.
type Steer struct {
	admission.Want
	// Regions, if set, are the only regions to go to. The nearest of them wins.
	Regions []string
	// Preferred is set if the request may go elsewhere when this search fails. The search
	// then waits for no host that is down, and uses only half of what is left of the budget.
	Preferred bool
}

func (s *Steer) constrains() bool { return s.Pinned() || s.Regions != nil }

func (s *Steer) allowsRegion(r *region) bool {
	return s.Regions == nil || slices.Contains(s.Regions, r.name)
}

func (s *Steer) allowsHost(c *candidate) bool {
	switch {
	case !s.allowsRegion(c.region), s.Preferred && c.down:
		return false
	case !s.Pinned(), slices.ContainsFunc(c.target.ids, s.Matches):
		return true
	}
	// This node's gate knows of a machine before gossip does.
	return c.target.peer == nil && !c.standing.Has(admission.NoMachines)
}

func (s *Steer) allowsSite(at site) bool { return s.allowsRegion(at.region) && s.Only == "" }
