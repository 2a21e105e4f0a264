package routing

import (
	"sync"
	"sync/atomic"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/wakeup/internal/admission"
	"rouse/wakeup/internal/gate"
)

// Route is what an edge knows of one app's machines. A request begins its Search here.
type Route struct {
	router *Router
	app    string
	plan   atomic.Pointer[plan]
	// held counts the requests that are held on this edge, and not at a gate.
	held atomic.Int64

	// The plan's inputs, guarded by the router's lock.
	gate *gate.Gate
	// record is nil for an app that no deploy has made.
	record *cluster.AppRecord
	// listed is all the app's machines, and machines those that serve and are not superseded.
	listed   []cluster.Listing
	machines []cluster.Listing

	placementsMu sync.Mutex            // guards placements
	placements   map[string]*placement // the latest placement in each region
}

// Gate returns this node's gate for the app, or nil.
func (r *Route) Gate() *gate.Gate { return r.plan.Load().gate }

// Config returns the config that says who may reach the app, and how. It is nil only
// while the first machine of an app without a record is being made.
func (r *Route) Config() *machine.Config {
	p := r.plan.Load()
	if p.config == nil && p.gate != nil {
		return p.gate.Config()
	}
	return p.config
}

// TryAdmit admits a request if this node's gate is the only candidate and has room now.
// That spares most requests a Search.
func (r *Route) TryAdmit(steer *Steer) (gate.Pass, bool) {
	if p := r.plan.Load(); p.onlyLocal && !steer.constrains() {
		return p.gate.TryAdmit(admission.NeedAny, admission.Want{})
	}
	return gate.Pass{}, false
}
