package machine

import (
	"fmt"
	"time"
)

// WakeCause is what made a machine wake.
type WakeCause struct {
	// Reason is set if the wake had another cause than a request, such as warm hours.
	Reason string `json:"reason,omitempty"`
	// These four describe the request, in the visitor's own text. Path omits the query, which may hold secrets.
	Method    string `json:"method,omitempty"`
	Host      string `json:"host,omitempty"`
	Path      string `json:"path,omitempty"`
	UserAgent string `json:"user_agent,omitempty"`
}

// WakeTrace is one wake, as the machine's host saw it.
type WakeTrace struct {
	App     string `json:"app"`
	Machine string `json:"machine"`
	Host    string `json:"host"`
	Region  string `json:"region"`
	// From is stopped, suspended or placed.
	From  string    `json:"from"`
	Cause WakeCause `json:"cause"`
	// At is when the request reached its edge, and Phases follow one another from then.
	At     time.Time `json:"at"`
	Phases []Phase   `json:"phases"`
	// Status is the status of the app's first response. Error says why the machine never became ready.
	Status int    `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Phase is one part of a wake: route, prepare, start, ready or respond.
type Phase struct {
	Name string  `json:"name"`
	MS   float64 `json:"ms"`
}

// Latencies counts the requests of an app that ended in the interval before At.
type Latencies struct {
	At time.Time `json:"at"`
	// Counts has a count for each bucket. The first bucket takes requests of up to FirstBucket,
	// each further one up to twice as long, and the last all the rest.
	Counts []uint64 `json:"counts"`
}

// The shape of Latencies.
const (
	FirstBucket     = 125 * time.Microsecond
	Buckets         = 20
	LatencyInterval = 5 * time.Second
)

// InFlight is what a machine is serving.
type InFlight struct {
	// Requests counts what a drain waits for: requests, and raw connections that are in mid-exchange.
	Requests int `json:"requests"`
	// Streams counts the rest: event streams, WebSockets and idle connections.
	Streams int `json:"streams"`
}

// String describes the requests, as in "2 requests".
func (f InFlight) String() string {
	if f.Requests == 1 {
		return "1 request"
	}
	return fmt.Sprint(f.Requests, " requests")
}
