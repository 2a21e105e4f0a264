package wakeup

import (
	"time"

	"rouse/internal/model/machine"
)

// Journey is a Search.
//
// Deprecated: Use Search.
type Journey = Search

// Nudge is a BackgroundWake.
//
// Deprecated: Use BackgroundWake.
type Nudge = BackgroundWake

// ErrSleepless is ErrNoAutostop.
//
// Deprecated: Use ErrNoAutostop.
var ErrSleepless = ErrNoAutostop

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

// Ailment calls Unservable.
//
// Deprecated: Use Unservable.
func (r *Route) Ailment() *Refusal { return r.Unservable() }

// Awake calls StepToRunning.
//
// Deprecated: Use StepToRunning.
func (r *Route) Awake(arrived time.Time) Step { return r.StepToRunning(arrived) }
