package cluster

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
