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
	// A primary has to be back for firstSteadyTime before its standby steps back. That
	// doubles with each takeover that comes within forgetAfter of the last step back.
	firstSteadyTime   = 3 * time.Second
	longestSteadyTime = 5 * time.Minute
	forgetAfter       = 10 * time.Minute
)

// Times are readings of this host's monotonic clock. No other host's clock is used,
// so skew between them cannot matter.

// sighting is what a standby's host has found of one primary's host.
type sighting struct {
	// direct is this host's own probe, and witness the best of other nodes'.
	direct, witness cluster.Reachability
	// alive is gossip's word.
	alive bool
	// leftAgo is how long ago the node said that it was leaving, if it did.
	leftAgo time.Duration
	// pair is set if the cluster has no third node.
	pair bool
}

func (s sighting) expectedBack(grace time.Duration) bool { return s.leftAgo > 0 && s.leftAgo < grace }

func (s sighting) reached() bool { return s.direct == cluster.Reached || s.witness == cluster.Reached }

// history is how long a host has been lost, or back.
type history struct {
	sighting
	since, at time.Duration
}

// maxGap is the longest time without a look over which a history carries on.
const maxGap = 5 * time.Second

func (h history) with(s sighting, now time.Duration) history {
	if s.reached() != h.reached() || s.alive != h.alive || h.at == 0 || now-h.at > maxGap {
		h.since = now
	}
	return history{s, h.since, now}
}

// primary is a machine that a standby watches.
type primary struct {
	host history
	// mustRun is set if it was running, and no request would bring it back.
	mustRun bool
	// unfit is set if it could not serve in the standby's place.
	unfit bool
}

// duty is a standby's state.
type duty struct {
	on      bool
	changed time.Duration
	// flaps counts takeovers in quick succession.
	flaps int
}

// decide returns a standby's next state. requested is set if a request is waiting
// for it. primaries is empty if all that it watches have ceased to exist.
func decide(d duty, primaries []primary, requested bool, now time.Duration) duty {
	if !d.on && needed(primaries, requested) {
		d.flaps++
		if d.changed == 0 || now-d.changed > forgetAfter {
			d.flaps = 0
		}
		return duty{true, now, d.flaps}
	}
	if d.on && relieved(primaries, min(firstSteadyTime<<min(d.flaps, 16), longestSteadyTime), now) {
		return duty{false, now, d.flaps}
	}
	return d
}

func needed(primaries []primary, requested bool) bool {
	for _, p := range primaries {
		switch h := p.host; {
		case h.reached(), h.direct == cluster.NotTried:
		case requested && !h.expectedBack(restartGraceForRequests):
			// A request has got here, so this host is of use even if no witness answers.
			return true
		case !p.mustRun, h.alive, h.expectedBack(restartGrace):
		case h.witness != cluster.NotTried, h.pair && h.direct == cluster.Refused:
			// Otherwise this host may be the one that is cut off.
			return true
		}
	}
	return requested && len(primaries) == 0
}

func relieved(primaries []primary, steadyTime, now time.Duration) bool {
	for _, p := range primaries {
		if !p.host.reached() || !p.host.alive || p.unfit || now-p.host.since < steadyTime {
			return false
		}
	}
	return len(primaries) > 0
}
