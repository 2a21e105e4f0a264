package gate

import "rouse/internal/model/machine"

// Bench is the name that release 1.0.0 and standby.Gates have for SetExcluded.
func (gs *Gates) Bench(app, id string, excluded bool) { gs.SetExcluded(app, id, excluded) }

// Excuse calls RequestSleep.
//
// Deprecated: Use RequestSleep.
func (g *Gate) Excuse(id string) error { return g.RequestSleep(id) }

// Behind calls Backend.
//
// Deprecated: Use Backend.
func (e *Endpoint) Behind(ingress machine.Ingress) *Backend { return e.Backend(ingress) }
