package gate

import (
	"time"

	"rouse/wakeup/internal/admission"
)

// In an upgrade, the node's earlier process carries its open requests to their end, and its successor's
// gates count them as their own: against limits, sleep and drains.

// Carried counts the requests on one machine that an earlier process of the node still serves. It travels between the two.
type Carried struct {
	App      string `json:"app"`
	Requests int    `json:"requests"`
	// Streams is how many of the requests are open-ended, so that no drain waits for them.
	Streams int `json:"streams"`
}

// ErrHandedOver is a gate's answer to every request after HandOver. The successor's gate is to be asked instead.
var ErrHandedOver = &admission.Refusal{Code: admission.CodeHostUnreachable, Message: "the app's host is being upgraded: try again"}

// HandOver makes the gates refuse every request, held ones too, with ErrHandedOver, and wake and
// stop nothing more. The passes that are out stay valid, and Carrying counts them.
func (gs *Gates) HandOver() {
	gs.handedOver.Store(true)
	for _, g := range gs.all() {
		g.reconcile()
	}
}

// handOverLocked is all that reconcileLocked does after HandOver.
func (g *Gate) handOverLocked() {
	g.timer.Stop()
	for g.queue.Len() > 0 {
		g.answerLocked(waiterAt(g.queue.Front()), Pass{}, ErrHandedOver)
	}
	for _, s := range g.slots {
		if s.endpoint == nil { // this process can no longer wake the machine for their next query
			s.closeRestingStreams()
		} else {
			s.endpoint.cancel() // its pooled connections would keep a server that takes one at a time from the successor
		}
	}
}

// Carrying returns the requests in flight, by machine id, for the successor's SetCarried.
func (gs *Gates) Carrying() map[string]Carried {
	carrying := map[string]Carried{}
	for _, g := range gs.all() {
		g.mu.Lock()
		for _, s := range g.slots {
			if s.inFlight > 0 {
				now := time.Now()
				carrying[s.status.ID] = Carried{App: g.app, Requests: s.inFlight, Streams: s.quietStreams(now, now)}
			}
		}
		g.mu.Unlock()
	}
	return carrying
}

// SetCarried takes all the requests that the node's earlier process still serves, by machine id.
// The first call comes before the first Observe. Calls must not overlap.
func (gs *Gates) SetCarried(carried map[string]Carried) {
	gs.mu.Lock()
	before := gs.carried
	gs.carried = carried
	gs.mu.Unlock()
	for id, earlier := range before {
		if g := gs.gate(earlier.App); g != nil && carried[id] != earlier {
			g.setCarried(id, carried[id])
		}
	}
}

func (g *Gate) setCarried(id string, carried Carried) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.findLocked(id); s != nil {
		s.inFlight += carried.Requests - s.carried.Requests
		s.carried = carried
		s.idleSince = time.Now()
		s.usedAt = s.idleSince
		g.reconcileLocked()
	}
}
