package wakeup

import (
	"slices"
	"time"

	"rouse/internal/model/cluster"
)

// candidates appends what the plan, other requests' refusals and the journey's
// own say of each host and each site.
func (j *Search) candidates(all []candidate, p *plan, now time.Time) []candidate {
	for _, t := range p.targets {
		pr := j.candidateOf(t, p, now)
		// A standby that is not needed is no choice, or one machine would look like two.
		if (t.machines > 0 || len(t.primaryHosts) == 0 || pr.failover || pr.standing&(BelowHardLimit|Wakeable|Booting) != 0) && j.steer.allowsHost(&pr) {
			all = append(all, pr)
		}
	}
	for _, s := range p.sites {
		known, usable := s.count(all, j.steer.Pinned())
		if usable >= p.limits.MaxMachines || s.region.hosts.Load() == 0 || slices.Contains(j.placedIn, s.region) || !j.steer.allowsSite(s) {
			continue
		}
		if growth := j.route.placementIn(s.region, now); growth == nil || growth.underWay() {
			distance := time.Duration(s.region.distance.Load())
			all = append(all, candidate{
				region: s.region, knownMachines: known, distance: distance, roundTrip: knownOrZero(distance), wakeTime: p.placeTime + 2*knownOrZero(distance),
				standing: Wakeable, underWay: growth != nil,
			})
		}
	}
	if j.budgetSpent {
		for i := range all {
			all[i].standing &= BelowSoftLimit | BelowHardLimit
		}
	}
	return all
}

func (j *Search) candidateOf(t *target, p *plan, now time.Time) candidate {
	inFlight := int(t.inFlight.Load())
	pr := candidate{
		target: t, region: t.region, distance: time.Duration(t.region.distance.Load()), wakeTime: t.wakeTime,
		standing: t.standing, load: float64(inFlight) / float64(max(t.soft, 1)),
	}
	if !t.readyBy.IsZero() {
		// A boot that is overdue is expected to take as long again.
		pr.wakeTime = min(pr.wakeTime, t.readyBy.Sub(now).Abs())
		pr.underWay = true
	}
	if t.peer == nil {
		pr.standing = p.gate.Standing(j.steer.Want, now) | Waitable
		pr.underWay = pr.standing&Booting != 0
	} else {
		pr.roundTrip = knownOrZero(time.Duration(t.peer.roundTrip.Load()))
		pr.down = t.peer.down(now)
		if inFlight >= t.soft {
			pr.standing &^= BelowSoftLimit
		}
		c := t.correction.Load()
		if pr.down {
			pr.standing = Waitable
		} else if c != nil && now.Before(c.until) {
			pr.standing = c.standing | Waitable
		}
		pr.presumedBusy = !pr.down && t.standing&^pr.standing&BelowSoftLimit != 0
	}
	said := j.answerOf(t)
	if said != nil {
		pr.standing, pr.presumedBusy, pr.underWay = said.standing&^said.asked, false, said.standing&Booting != 0
	}
	pr.failover = !pr.down && slices.ContainsFunc(t.primaryHosts, func(host *Peer) bool { return host == nil || host.down(now) })
	if pr.failover && pr.standing&(BelowHardLimit|Booting) == 0 && (said == nil || said.asked&Wakeable == 0) {
		pr.standing |= Wakeable
	}
	return pr
}

// count returns how many machines a site has, less those that gates say have gone,
// and how many of them are usable, which a sleeper with no room to wake is not.
func (s site) count(hosts []candidate, choosy bool) (known, usable int) {
	known = s.machines
	usable = s.machines
	if choosy { // the gates have spoken of only some machines
		return known, usable
	}
	for _, host := range hosts {
		switch {
		case host.region != s.region || host.target == nil:
		case host.standing&NoMachines != 0:
			known = known - host.target.machines
			usable = usable - host.target.machines
		case host.standing&NoRoomToWake != 0:
			usable -= host.target.sleepers
		}
	}
	return known, usable
}

// knownOrZero returns a round trip as a cost. One that is not known yet costs
// nothing, or it would use up a short budget.
func knownOrZero(roundTrip time.Duration) time.Duration {
	if roundTrip < 0 || roundTrip == cluster.Unmeasured {
		return 0
	}
	return roundTrip
}
