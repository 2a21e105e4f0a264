package standby

import (
	"time"

	"rouse/internal/model/cluster"
)

const (
	// A node that announced its restart is given this long to return before a standby is promoted.
	// The time is short if a request is being held meanwhile.
	restartGraceForRequests = 5 * time.Second
	restartGrace            = 2 * time.Minute
	// A primary has to be back for minDemotionDelay before its standby is demoted. The delay
	// doubles with each promotion that comes within flapWindow of the last demotion.
	minDemotionDelay = 3 * time.Second
	maxDemotionDelay = 5 * time.Minute
	flapWindow       = 10 * time.Minute
)

// Times are readings of this host's monotonic clock. No other host's clock is used,
// so skew between them cannot matter.

// observation is what a standby's host has found of one primary's host.
type observation struct {
	// direct is the result of this host's own probe, and witness the best result of other nodes' probes.
	direct, witness cluster.Reachability
	// alive is whether gossip counts the node as alive.
	alive bool
	// sinceLeaving is how long ago the node said that it was leaving, if it did.
	sinceLeaving time.Duration
	// twoNodes is set if the cluster has no third node.
	twoNodes bool
}

func (s observation) expectedBack(grace time.Duration) bool {
	return s.sinceLeaving > 0 && s.sinceLeaving < grace
}

func (s observation) reached() bool {
	return s.direct == cluster.Reached || s.witness == cluster.Reached
}

// hostHistory is the latest observation of a host, and since when the host has been lost, or back.
type hostHistory struct {
	observation
	since, observedAt time.Duration
	witnesses         witnessWait
}

// maxObservationGap is the longest time without an observation after which a history still counts.
const maxObservationGap = 5 * time.Second

// with returns the history after a new observation.
func (h hostHistory) with(s observation, now time.Duration) hostHistory {
	if s.reached() != h.reached() || s.alive != h.alive || h.observedAt == 0 || now-h.observedAt > maxObservationGap {
		h.since = now
	}
	return hostHistory{observation: s, since: h.since, observedAt: now}
}

// primary is a machine that a standby watches.
type primary struct {
	host hostHistory
	// mustRun is set if the primary was running, and its owner wants it to run even without requests.
	mustRun bool
	// cannotServe is set if the primary could not take requests back from the standby.
	cannotServe bool
	// slowBoot is set if the standby is warm, and could serve long before the primary has booted.
	slowBoot bool
}

// promotion is a standby's state.
type promotion struct {
	promoted  bool
	changedAt time.Duration
	// flaps counts promotions in quick succession.
	flaps int
}

// decide returns a standby's next state. requested is set if a request is waiting for the
// standby. primaries is empty if every machine that the standby watches has ceased to exist.
func decide(d promotion, primaries []primary, requested bool, now time.Duration) promotion {
	if !d.promoted && shouldPromote(primaries, requested) {
		d.flaps++
		if d.changedAt == 0 || now-d.changedAt > flapWindow {
			d.flaps = 0
		}
		return promotion{true, now, d.flaps}
	}
	demotionDelay := min(minDemotionDelay<<min(d.flaps, 16), maxDemotionDelay)
	if d.promoted && shouldDemote(primaries, demotionDelay, now) {
		return promotion{false, now, d.flaps}
	}
	return d
}

func shouldPromote(primaries []primary, requested bool) bool {
	for _, p := range primaries {
		h := p.host
		switch {
		case requested && p.slowBoot:
			return true
		case h.reached(), h.direct == cluster.NotTried:
		// The primary's host is there, or nothing is known of it.
		case requested && !h.expectedBack(restartGraceForRequests):
			// A request has reached this host, so this host is of use even if no witness answers.
			return true
		case !p.mustRun, h.alive, h.expectedBack(restartGrace):
		// Nothing is lost by waiting.
		case h.witness != cluster.NotTried, h.twoNodes && h.direct == cluster.Refused:
			// A witness or the primary's own server has answered, so it is not this host that is cut off.
			return true
		}
	}
	return requested && len(primaries) == 0
}

func shouldDemote(primaries []primary, steadyTime, now time.Duration) bool {
	for _, p := range primaries {
		if !p.host.reached() || !p.host.alive || p.cannotServe || now-p.host.since < steadyTime {
			return false
		}
	}
	return len(primaries) > 0
}
