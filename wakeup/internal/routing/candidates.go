package routing

import (
	"slices"
	"time"

	"rouse/internal/model/cluster"
	"rouse/wakeup/internal/admission"
)

// candidate is what one host, or a placement in one region, could do for a request now.
type candidate struct {
	target *target // nil for a placement
	region *region
	// knownMachines counts the app's machines in the region, for a placement.
	knownMachines int
	// distance is the round trip to the region's nearest host, and roundTrip that to this host.
	distance, roundTrip time.Duration
	// wakeTime is how long the candidate should take to have a machine ready, if it has none.
	wakeTime time.Duration
	// unmeasured is set if wakeTime lacks a boot, since no machine of the app has had one timed.
	unmeasured bool
	standing   admission.Standing
	// load is this edge's requests at the host, as a share of the soft limits there.
	load float64
	// presumedBusy is set if the host only seems to be over its soft limits: from another
	// request's refusal, or from the edge's count, which includes requests on their way.
	presumedBusy bool
	// underWay is set if a machine is already booting, or being placed.
	underWay bool
	down     bool
	// failover is set if the host has a standby that is needed: see target.needsStandby.
	failover bool
}

// expected is how long the request would take to reach a ready machine.
func (c *candidate) expected() time.Duration { return c.roundTrip + c.wakeTime }

// candidates appends to all a candidate for each host and each site that the search may use.
func (s *Search) candidates(all []candidate, p *plan, now time.Time) []candidate {
	for _, t := range p.targets {
		c := s.hostCandidate(t, p, now)
		// A standby that is not needed is no candidate, or one machine would look like two.
		onlyStandbys := t.machines == 0 && len(t.primaryHosts) > 0
		needed := c.failover || c.standing.Has(admission.BelowHardLimit|admission.Wakeable|admission.Booting)
		if (!onlyStandbys || needed) && s.steer.allowsHost(&c) {
			all = append(all, c)
		}
	}
	for _, site := range p.sites {
		known, usable := site.count(all, s.steer.Pinned())
		if usable >= p.limits.MaxMachines || site.region.hosts.Load() == 0 {
			continue
		}
		if slices.Contains(s.placedIn, site.region) || !s.steer.allowsSite(site) {
			continue
		}
		placement := s.route.placementIn(site.region, now)
		if placement != nil && !placement.underWay() {
			continue // it has just failed
		}
		distance := time.Duration(site.region.distance.Load())
		all = append(all, candidate{
			region:        site.region,
			knownMachines: known,
			standing:      admission.Wakeable,
			underWay:      placement != nil,
			distance:      distance,
			roundTrip:     knownOrZero(distance),
			wakeTime:      p.placeTime + 2*knownOrZero(distance),
			unmeasured:    !p.bootMeasured,
		})
	}
	if s.budgetSpent {
		for i := range all {
			all[i].standing &= admission.BelowSoftLimit | admission.BelowHardLimit
		}
	}
	return all
}

// hostCandidate takes a host's standing from the best source that there is: its answer to
// this request, then its gate if that is on this node, then a recent refusal of another
// request, and last gossip.
func (s *Search) hostCandidate(t *target, p *plan, now time.Time) candidate {
	inFlight := int(t.inFlight.Load())
	c := candidate{
		target:     t,
		region:     t.region,
		distance:   time.Duration(t.region.distance.Load()),
		wakeTime:   t.expectedWake(),
		unmeasured: !p.bootMeasured && !t.resumes,
		standing:   t.standing,
		load:       float64(inFlight) / float64(max(t.soft, 1)),
	}
	if !t.readyBy.IsZero() {
		// A boot that is overdue is expected to take as long again as it is late.
		c.wakeTime = min(c.wakeTime, t.readyBy.Sub(now).Abs())
		c.underWay = true
	} else if s.wakeAskedOf == t.hostUsage {
		// So is a wake that has not even begun, as when an update holds the machine.
		c.wakeTime = max(c.wakeTime, now.Sub(s.wakeAskedAt)-c.wakeTime)
	}
	if t.peer == nil {
		c.standing = p.gate.Standing(s.steer.Want, now) | admission.Waitable
		c.underWay = c.standing.Has(admission.Booting)
	} else {
		c.estimateRemote(inFlight, now)
	}
	answer := s.answerOf(t)
	if answer != nil {
		c.standing = answer.standing &^ answer.asked
		c.presumedBusy = false
		c.underWay = answer.standing.Has(admission.Booting)
	}
	c.failover = !c.down && t.needsStandby(now)
	wakeDenied := answer != nil && answer.asked.Has(admission.Wakeable)
	if c.failover && !wakeDenied && !c.standing.Has(admission.BelowHardLimit|admission.Booting) {
		c.standing |= admission.Wakeable
	}
	return c
}

// estimateRemote corrects what gossip says of another host with what this edge has seen of it.
func (c *candidate) estimateRemote(inFlight int, now time.Time) {
	t := c.target
	c.roundTrip = knownOrZero(time.Duration(t.peer.roundTrip.Load()))
	c.down = t.down(now)
	if c.down {
		c.standing = admission.Waitable
		return
	}
	if correction := t.correction.Load(); correction != nil && now.Before(correction.until) {
		c.standing = correction.standing | admission.Waitable
	} else if inFlight >= t.soft {
		c.standing &^= admission.BelowSoftLimit
	}
	c.presumedBusy = t.standing.Has(admission.BelowSoftLimit) && !c.standing.Has(admission.BelowSoftLimit)
}

// count returns how many machines a site has, less those that gates say are gone, and how
// many of them are usable. A sleeping machine that its host has no room to wake is not.
func (s site) count(hosts []candidate, pinned bool) (known, usable int) {
	known = s.machines
	usable = s.machines
	if pinned { // the gates' answers are about only some of their machines
		return known, usable
	}
	for _, host := range hosts {
		switch {
		case host.region != s.region || host.target == nil:
		case host.standing.Has(admission.NoMachines):
			known -= host.target.machines
			usable -= host.target.machines
		case host.standing.Has(admission.NoRoomToWake):
			usable -= host.target.sleepers
		}
	}
	return known, usable
}

// knownOrZero returns a round trip as a cost. A round trip that is not measured yet costs
// nothing, since its stand-in value would use up a short budget.
func knownOrZero(roundTrip time.Duration) time.Duration {
	if roundTrip < 0 || roundTrip == cluster.Unmeasured {
		return 0
	}
	return roundTrip
}
