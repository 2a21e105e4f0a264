package standby

import (
	"time"

	"rouse/internal/model/cluster"
)

const (
	// An announced restart is waited out for this long: briefly by requests, which
	// are held meanwhile, and longer by machines that take none.
	restartGraceForRequests = 5 * time.Second
	restartGrace            = 2 * time.Minute
	// A primary has to be back for minDemotionDelay before its standby steps back. That
	// doubles with each takeover that comes within flapWindow of the last step back.
	minDemotionDelay = 3 * time.Second
	maxDemotionDelay = 5 * time.Minute
	flapWindow       = 10 * time.Minute
)

// Times are readings of this host's monotonic clock. No other host's clock is used,
// so skew between them cannot matter.

// observation is what a standby's host has found of one primary's host.
type observation struct {
	// direct is this host's own probe, and witness the best of other nodes'.
	direct, witness cluster.Reachability
	// alive is gossip's word.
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

// hostHistory is how long a host has been lost, or back.
type hostHistory struct {
	observation
	since, observedAt time.Duration
}

// maxObservationGap is the longest time without a look over which a history carries on.
const maxObservationGap = 5 * time.Second

func (h hostHistory) with(s observation, now time.Duration) hostHistory {
	if s.reached() != h.reached() || s.alive != h.alive || h.observedAt == 0 || now-h.observedAt > maxObservationGap {
		h.since = now
	}
	return hostHistory{s, h.since, now}
}

// primary is a machine that a standby watches.
type primary struct {
	host hostHistory
	// mustRun is set if it was running, and no request would bring it back.
	mustRun bool
	// cannotServe is set if it could not serve in the standby's place.
	cannotServe bool
}

// promotion is a standby's state.
type promotion struct {
	promoted  bool
	changedAt time.Duration
	// flaps counts takeovers in quick succession.
	flaps int
}

// decide returns a standby's next state. requested is set if a request is waiting
// for it. primaries is empty if all that it watches have ceased to exist.
func decide(d promotion, primaries []primary, requested bool, now time.Duration) promotion {
	if !d.promoted && shouldPromote(primaries, requested) {
		d.flaps++
		if d.changedAt == 0 || now-d.changedAt > flapWindow {
			d.flaps = 0
		}
		return promotion{true, now, d.flaps}
	}
	if d.promoted && shouldDemote(primaries, min(minDemotionDelay<<min(d.flaps, 16), maxDemotionDelay), now) {
		return promotion{false, now, d.flaps}
	}
	return d
}

func shouldPromote(primaries []primary, requested bool) bool {
	for _, p := range primaries {
		switch h := p.host; {
		case h.reached(), h.direct == cluster.NotTried:
		case requested && !h.expectedBack(restartGraceForRequests):
			// A request has got here, so this host is of use even if no witness answers.
			return true
		case !p.mustRun, h.alive, h.expectedBack(restartGrace):
		case h.witness != cluster.NotTried, h.twoNodes && h.direct == cluster.Refused:
			// Otherwise this host may be the one that is cut off.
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
