package machine

import (
	"slices"
	"time"
)

// State is where a machine is in its life.
//
//	creating → created ─┐                ┌→ suspending → suspended ─┐
//	                    ├→ starting → started ←─────── starting ←───┘
//	  stopped, failed ──┤                ├→ stopping → stopped
//	       restarting ──┘                └→ (exit) → restarting, stopped or failed
//
// An update passes through replacing and a destroy through destroying. Both may
// begin in any settled state, or between restarts. A move passes through one and then the other.
type State string

// The states of a machine.
const (
	Creating   State = "creating"
	Created    State = "created"
	Starting   State = "starting"
	Started    State = "started"
	Suspending State = "suspending"
	Suspended  State = "suspended"
	Stopping   State = "stopping"
	Stopped    State = "stopped"
	Restarting State = "restarting"
	Failed     State = "failed"
	Replacing  State = "replacing"
	Destroying State = "destroying"
	Destroyed  State = "destroyed"
)

var transitions = map[State][]State{
	Creating:   {Created, Starting, Destroyed},
	Created:    {Starting, Replacing, Destroying},
	Starting:   {Started, Restarting, Failed},
	Started:    {Suspending, Stopping, Replacing, Destroying, Restarting, Stopped, Failed},
	Suspending: {Suspended, Started},
	Suspended:  {Starting, Stopping, Replacing, Destroying, Restarting, Stopped},
	Stopping:   {Stopped},
	Stopped:    {Starting, Replacing, Destroying},
	Restarting: {Starting, Stopped, Replacing, Destroying},
	Failed:     {Starting, Replacing, Destroying},
	Replacing:  {Starting, Stopped, Destroying},
	Destroying: {Destroyed},
}

// CanBecome reports whether a machine may move from s to next.
func (s State) CanBecome(next State) bool {
	return s == next || slices.Contains(transitions[s], next)
}

// Asleep reports whether the machine does no work and a start would run it.
func (s State) Asleep() bool {
	return s == Created || s == Stopped || s == Suspended || s == Failed
}

// BetweenRuns reports whether the machine has no run, not even a suspended one, and is not about to have one.
func (s State) BetweenRuns() bool { return s.Asleep() && s != Suspended }

// Settled reports whether the machine stays in s until something acts on it.
func (s State) Settled() bool { return s == Started || s.Asleep() }

// TombstoneTTL is how long the API still shows a machine with auto_destroy that is destroyed.
const TombstoneTTL = time.Minute
