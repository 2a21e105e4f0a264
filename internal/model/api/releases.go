package api

import "rouse/internal/model/machine"

// ReleaseRequest is what a deploy is about to do.
type ReleaseRequest struct {
	Description string          `json:"description,omitempty"`
	Region      string          `json:"primary_region,omitempty"`
	Rollout     machine.Rollout `json:"rollout,omitzero"`
	Groups      []machine.Group `json:"groups"`
}

// Outcome is how it ended.
type Outcome struct {
	Status machine.ReleaseStatus `json:"status"`
}
