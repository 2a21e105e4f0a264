package cluster

// Reachability is the result of trying to reach a host.
type Reachability uint8

// These values are sent between nodes, so they must not change.
const (
	// NotTried also stands for witnesses of which none answered.
	NotTried Reachability = iota
	Reached
	// Refused means that the server answers, and its node does not.
	Refused
	TimedOut
)
