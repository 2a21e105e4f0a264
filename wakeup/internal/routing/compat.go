package routing

import (
	"time"

	"rouse/wakeup/internal/admission"
)

// Ailment calls Unservable.
//
// Deprecated: Use Unservable.
func (r *Route) Ailment() *admission.Refusal { return r.Unservable() }

// Awake calls StepToRunning.
//
// Deprecated: Use StepToRunning.
func (r *Route) Awake(arrived time.Time) Step { return r.StepToRunning(arrived) }
