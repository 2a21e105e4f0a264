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
	// Status is the status of the app's first response. Error says why the machine never became ready, or gave none.
	Status int    `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`
	// Pending is set while the wake is under way. Its last phase has then not ended, and has the time so far.
	Pending bool `json:"pending,omitempty"`
}

// The phases of a wake, in order, each named for what it waited for.
const (
	PhaseRoute   = "route"   // the way from the edge to the gate's decision
	PhasePrepare = "prepare" // an earlier operation, room on the host, or a new machine's files
	PhaseStart   = "start"   // the driver
	PhaseReady   = "ready"   // the app's checks
	PhaseRespond = "respond" // the head of the app's first response
)

// MS returns the sum of the wake's phases, in milliseconds.
func (t *WakeTrace) MS() (total float64) {
	for _, phase := range t.Phases {
		total += phase.MS
	}
	return total
}

// AddPendingPhase marks a wake as Pending if its machine is neither ready nor has failed, and adds
// the phase that is under way. It changes no other wake, so it is safe to repeat.
func (t *WakeTrace) AddPendingPhase(now time.Time) {
	last := PhaseRoute
	if len(t.Phases) > 0 {
		last = t.Phases[len(t.Phases)-1].Name
	}
	next := map[string]string{PhaseRoute: PhasePrepare, PhasePrepare: PhaseStart, PhaseStart: PhaseReady}[last]
	if next == "" || t.Error != "" || t.Pending {
		return
	}
	elapsed := float64(now.Sub(t.At).Microseconds()) / 1000
	t.Phases = append(t.Phases, Phase{Name: next, MS: max(elapsed-t.MS(), 0)})
	t.Pending = true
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
