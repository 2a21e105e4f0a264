package wakeup

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Among a region's hosts, one that is a hop away counts as this much more
	// loaded, and so does each hopDistance of its round trip.
	hopLoad     = 0.25
	hopDistance = 5 * time.Millisecond

	minHoldTime, maxHoldTime = 50 * time.Millisecond, time.Second
)

// candidate is what one host, or a placement in one region, could do for a request.
type candidate struct {
	target *target // nil for a placement
	region *region
	// knownMachines counts the app's machines in the region.
	knownMachines int
	// distance is the region's, and roundTrip the host's.
	distance, roundTrip time.Duration
	// wakeTime is how long it should take to have a machine ready, if it has none.
	wakeTime time.Duration
	standing Standing
	// load is the edge's requests there, as a share of the soft limits.
	load float64
	// presumedBusy is set if it is only thought not to be spare: by another request's
	// refusal, or by the edge's count, which includes requests on their way.
	presumedBusy bool
	// underWay is set if a machine is booting, or being placed.
	underWay bool
	down     bool
	// failover is set if it has a standby for a machine whose host is down.
	failover bool
}

func (p *candidate) expected() time.Duration { return p.roundTrip + p.wakeTime }

// choice is a request's next step.
type choice struct {
	to   *candidate // nil if there is nowhere to go
	need Need
	// maxHold, if set, ends a wait early, since another machine could serve.
	maxHold time.Duration
	// backgroundWake is woken or placed meanwhile, for the requests to come.
	backgroundWake *candidate
}

// choose is the edge's decision. It takes the nearest region that can do anything,
// and reorders prospects. left is what remains of the request's budget, and
// patience of its patience.
func choose(prospects []candidate, left, patience time.Duration) choice {
	slices.SortStableFunc(prospects, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(a.region.name, b.region.name))
	})
	for rest := prospects; len(rest) > 0; {
		size := 1
		for size < len(rest) && rest[size].region == rest[0].region {
			size++
		}
		near := chooseInRegion(rest[:size], patience)
		rest = rest[size:]
		if near.to != nil && near.need.Waits() {
			return compareWithFarther(near, rest, left, patience)
		} else if near.to != nil {
			return near
		}
	}
	// Every machine is busy, unready or out of reach. The request joins a line.
	return choice{to: best(prospects, has(Waitable), func(a, b *candidate) bool {
		return !a.down && b.down || a.down == b.down && a.region == b.region && lessLoaded(a, b)
	})}
}

func chooseInRegion(region []candidate, patience time.Duration) choice {
	light := best(region, has(BelowSoftLimit), lessLoaded)
	roomy := best(region, has(BelowHardLimit), lessLoaded)
	grow := best(region, has(Wakeable), func(a, b *candidate) bool { return wakeRank(a, patience) < wakeRank(b, patience) })
	if light == nil && grow != nil && !grow.underWay {
		// No machine is woken on hearsay.
		light = best(region, func(p *candidate) bool { return p.presumedBusy }, lessLoaded)
	}
	switch {
	case light != nil && grow == nil && best(region, func(p *candidate) bool { return p != light && p.standing&BelowHardLimit != 0 }, lessLoaded) == nil:
		return choice{to: light, need: NeedRoom} // a refusal at its soft limit would only bring the request back
	case light != nil:
		return choice{to: light, need: NeedSpare}
	case roomy != nil:
		return choice{to: roomy, need: NeedRoom, backgroundWake: grow}
	case grow != nil:
		return choice{to: grow, need: NeedWake}
	}
	return choice{to: best(region, has(Booting), lessLoaded)}
}

// wakeRank prefers a machine that is on its way unless another is much quicker,
// and any machine that exists to a new one.
func wakeRank(p *candidate, patience time.Duration) time.Duration {
	switch {
	case p.target == nil:
		return 2 * unhealthyWakeTime
	case p.underWay:
		return p.expected() - max(patience, 0)
	}
	return p.expected()
}

// compareWithFarther sets a wait in the nearest region against what further ones offer.
func compareWithFarther(near choice, further []candidate, left, patience time.Duration) choice {
	var meanwhile *candidate
	if near.need == NeedWake {
		meanwhile = near.to
	}
	if far := best(further, has(BelowHardLimit), func(a, b *candidate) bool { return a.region == b.region && lessLoaded(a, b) }); far != nil {
		// The near wait must leave time to go further after all.
		allowed := min(far.roundTrip+patience, left-far.roundTrip)
		if near.to.expected() >= allowed {
			return choice{to: far, need: NeedRoom, backgroundWake: meanwhile}
		}
		near.maxHold = allowed - near.to.roundTrip
		return near
	}
	quickest := best(further, has(Wakeable), func(a, b *candidate) bool { return a.expected() < b.expected() })
	if near.to.expected() > left && quickest != nil && quickest.expected() <= left {
		return choice{to: quickest, need: NeedWake, backgroundWake: meanwhile}
	}
	return near
}

// holdTime returns how long a request waits at its choice before it looks at the others
// again, which costs a round trip. That is soon if a machine elsewhere could come
// free, and otherwise only once the wake is well overdue.
func (c choice) holdTime(all []candidate, waited time.Duration) time.Duration {
	turn := min(max(waited/4, minHoldTime), maxHoldTime) + 2*c.to.roundTrip
	busy := best(all, func(p *candidate) bool {
		return p != c.to && p.target != nil && !p.down && p.standing&BelowHardLimit == 0 && (p.target.soft > 0 || p.underWay)
	}, lessLoaded)
	if c.need == NeedWake && busy == nil {
		return turn + maxHoldTime + 2*c.to.wakeTime
	}
	return turn
}

func has(standing Standing) func(*candidate) bool {
	return func(p *candidate) bool { return p.standing&standing != 0 }
}

func lessLoaded(a, b *candidate) bool { return a.effectiveLoad() < b.effectiveLoad() }

func (p *candidate) effectiveLoad() float64 {
	if p.target == nil || p.target.peer == nil {
		return p.load
	}
	// Whole steps keep noise from sending light traffic to every host in turn.
	return p.load + hopLoad*float64(1+(p.roundTrip-max(p.distance, 0))/hopDistance)
}

// best returns the first of the best prospects that qualify, or nil.
func best(prospects []candidate, qualifies func(*candidate) bool, better func(a, b *candidate) bool) (found *candidate) {
	for i := range prospects {
		if p := &prospects[i]; qualifies(p) && (found == nil || better(p, found)) {
			found = p
		}
	}
	return found
}
