package wakeup

import (
	"slices"
	"time"

	"rouse/internal/model/cluster"
)

// prospects appends what the plan, other requests' refusals and the journey's
// own say of each host and each site.
func (j *Journey) prospects(all []prospect, p *plan, now time.Time) []prospect {
	for _, t := range p.targets {
		pr := j.prospectOf(t, p, now)
		// A standby that is not needed is no choice, or one machine would look like two.
		if (t.machines > 0 || len(t.covers) == 0 || pr.failover || pr.standing&(room|wakeable|booting) != 0) && j.steer.allowsHost(&pr) {
			all = append(all, pr)
		}
	}
	for _, s := range p.sites {
		known, usable := s.count(all, j.steer.choosy())
		if usable >= p.limits.MaxMachines || s.region.hosts.Load() == 0 || slices.Contains(j.grown, s.region) || !j.steer.allowsSite(s) {
			continue
		}
		if growth := j.route.growthIn(s.region, now); growth == nil || growth.underWay() {
			distance := time.Duration(s.region.distance.Load())
			all = append(all, prospect{
				region: s.region, known: known, distance: distance, roundTrip: measured(distance), wake: p.placeTime + 2*measured(distance),
				standing: wakeable, underWay: growth != nil,
			})
		}
	}
	if j.spent {
		for i := range all {
			all[i].standing &= spare | room
		}
	}
	return all
}

func (j *Journey) prospectOf(t *target, p *plan, now time.Time) prospect {
	inFlight := int(t.inFlight.Load())
	pr := prospect{
		target: t, region: t.region, distance: time.Duration(t.region.distance.Load()), wake: t.wakeTime,
		standing: t.standing, load: float64(inFlight) / float64(max(t.soft, 1)),
	}
	if !t.dueAt.IsZero() {
		// A boot that is overdue is expected to take as long again.
		pr.wake = min(pr.wake, t.dueAt.Sub(now).Abs())
		pr.underWay = true
	}
	if t.peer == nil {
		pr.standing = p.gate.standing(j.steer.Want, now) | waitable
		pr.underWay = pr.standing&booting != 0
	} else {
		pr.roundTrip = measured(time.Duration(t.peer.roundTrip.Load()))
		pr.down = t.peer.down(now)
		if inFlight >= t.soft {
			pr.standing &^= spare
		}
		c := t.correction.Load()
		if pr.down {
			pr.standing = waitable
		} else if c != nil && now.Before(c.until) {
			pr.standing = c.standing | waitable
		}
		pr.doubted = !pr.down && t.standing&^pr.standing&spare != 0
	}
	said := j.saidBy(t)
	if said != nil {
		pr.standing, pr.doubted, pr.underWay = said.standing&^said.asked, false, said.standing&booting != 0
	}
	pr.failover = !pr.down && slices.ContainsFunc(t.covers, func(host *Peer) bool { return host == nil || host.down(now) })
	if pr.failover && pr.standing&(room|booting) == 0 && (said == nil || said.asked&wakeable == 0) {
		pr.standing |= wakeable
	}
	return pr
}

// count returns how many machines a site has, less those that gates say have gone,
// and how many of them are usable, which a sleeper with no room to wake is not.
func (s site) count(hosts []prospect, choosy bool) (known, usable int) {
	known = s.machines
	usable = s.machines
	if choosy { // the gates have spoken of only some machines
		return known, usable
	}
	for _, host := range hosts {
		switch {
		case host.region != s.region || host.target == nil:
		case host.standing&gone != 0:
			known = known - host.target.machines
			usable = usable - host.target.machines
		case host.standing&stranded != 0:
			usable -= host.target.sleepers
		}
	}
	return known, usable
}

// measured returns a round trip as a cost. One that is not known yet costs
// nothing, or it would use up a short budget.
func measured(roundTrip time.Duration) time.Duration {
	if roundTrip < 0 || roundTrip == cluster.Unmeasured {
		return 0
	}
	return roundTrip
}
