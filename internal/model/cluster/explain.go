package cluster

import "rouse/internal/model/machine"

// Action is what a Candidate would do for a request.
type Action string

// The actions.
const (
	ActionServe Action = "serve"
	ActionWake  Action = "wake"
	ActionPlace Action = "place"
	// ActionFailover wakes a standby, if its host finds the primary lost too.
	ActionFailover Action = "failover"
	// ActionRetry wakes a machine that has been failing.
	ActionRetry Action = "retry"
	// ActionWait waits for machines that are busy, unready or switched off.
	ActionWait        Action = "wait"
	ActionNoRoom      Action = "no_room"
	ActionUnreachable Action = "unreachable"
)

// Candidate is a host, or a placement in a region, that an edge could send a request to.
type Candidate struct {
	Region string `json:"region"`
	// Host is empty for a placement.
	Host      string           `json:"host,omitempty"`
	Action    Action           `json:"action"`
	RoundTrip machine.Duration `json:"round_trip"`
	Wake      machine.Duration `json:"wake"`
	Expected  machine.Duration `json:"expected"`
	// InFlight counts this edge's requests at the host.
	InFlight int `json:"in_flight"`
	// Chosen marks the candidate that gets the request, and Background one that is woken or
	// placed for later requests.
	Chosen     bool `json:"chosen"`
	Background bool `json:"meanwhile"`
	// Reason is a sentence that says why the candidate is chosen.
	Reason string `json:"reason,omitempty"`
}

// Bid is an offer with its scores. An offer with a Rejection has none.
type Bid struct {
	Offer
	Scores Scores `json:"scores"`
	// Total is the weighted mean of the scores.
	Total float64 `json:"total"`
}

// Scores run from 0, the worst, to 1.
type Scores struct {
	// Spread falls with the number of the app's machines on the host.
	Spread float64 `json:"spread"`
	// Memory and CPU fall as more of each is in use, counting the new machine.
	Memory float64 `json:"memory"`
	CPU    float64 `json:"cpu"`
	// Balance falls as one of the two would run out before the other.
	Balance float64 `json:"balance"`
	// Sleepers falls with the memory that stopped machines would need.
	Sleepers float64 `json:"sleepers"`
	// Image is 1 if the host has the image.
	Image float64 `json:"image"`
}
