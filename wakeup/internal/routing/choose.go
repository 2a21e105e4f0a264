package routing

import (
	"cmp"
	"slices"
	"time"

	"rouse/wakeup/internal/admission"
)

const (
	// Among a region's hosts, another node counts as hopLoad more loaded than this one, and
	// as hopLoad more again for each hopDistance by which it is farther than the nearest.
	hopLoad     = 0.25
	hopDistance = 5 * time.Millisecond

	// A request that has several candidates is held at one of them for a quarter of the
	// time that it has waited so far, within these bounds.
	minHoldTime = 50 * time.Millisecond
	maxHoldTime = time.Second
)

// choice is where a request goes next.
type choice struct {
	to   *candidate // nil if there is nowhere to go
	need admission.Need
	// maxHold, if set, ends the hold early enough for a farther machine to serve instead.
	maxHold time.Duration
	// backgroundWake, if set, is woken or placed meanwhile, for the requests to come.
	backgroundWake *candidate
	// passedOver, if set, is in a nearer region, and would have taken too long.
	passedOver *candidate
}

// choose is the edge's decision, and does no I/O. It takes the nearest region that can do
// anything for the request, unless the wait there is too long. budget and patience are what is left of each. It reorders candidates.
func choose(candidates []candidate, budget, patience time.Duration) choice {
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(a.region.name, b.region.name))
	})
	for farther := candidates; len(farther) > 0; {
		size := 1
		for size < len(farther) && farther[size].region == farther[0].region {
			size++
		}
		near := chooseInRegion(farther[:size], patience)
		farther = farther[size:]
		switch {
		case near.to == nil:
		case near.need.Waits():
			return compareWithFarther(near, farther, budget, patience)
		default:
			return near
		}
	}
	// Every machine is full, unready or unreachable, so the request joins a queue.
	return choice{to: best(candidates, has(admission.Waitable), func(a, b *candidate) bool {
		if a.down != b.down {
			return b.down
		}
		return lessLoadedInRegion(a, b)
	})}
}

// chooseInRegion prefers, in this order: a machine under its soft limit, one under its hard
// limit, a wake or a placement, and a machine that is booting for other requests.
func chooseInRegion(region []candidate, patience time.Duration) choice {
	belowSoft := best(region, has(admission.BelowSoftLimit), lessLoaded)
	belowHard := best(region, has(admission.BelowHardLimit), lessLoaded)
	toWake := best(region, has(admission.Wakeable), func(a, b *candidate) bool { return wakeRank(a, patience) < wakeRank(b, patience) })
	if belowSoft == nil && toWake != nil && !toWake.underWay {
		// No machine is woken on an estimate alone: the hosts that only seem busy are asked first.
		belowSoft = best(region, func(c *candidate) bool { return c.presumedBusy }, lessLoaded)
	}
	otherWithRoom := func(c *candidate) bool { return c != belowSoft && c.standing.Has(admission.BelowHardLimit) }
	switch {
	case belowSoft != nil && toWake == nil && best(region, otherWithRoom, lessLoaded) == nil:
		// With no other choice in the region, a refusal at the soft limit would only bring the request back.
		return choice{to: belowSoft, need: admission.NeedRoom}
	case belowSoft != nil:
		return choice{to: belowSoft, need: admission.NeedSpare}
	case belowHard != nil:
		return choice{to: belowHard, need: admission.NeedRoom, backgroundWake: toWake}
	case toWake != nil:
		return choice{to: toWake, need: admission.NeedWake}
	}
	return choice{to: best(region, has(admission.Booting), lessLoaded)}
}

// wakeRank is lower for the better wake. A machine that is already starting wins unless
// another is quicker by more than patience, and any machine that exists beats a placement.
func wakeRank(c *candidate, patience time.Duration) time.Duration {
	switch {
	case c.target == nil:
		return 2 * unhealthyWakeTime
	case c.underWay:
		return c.expected() - max(patience, 0)
	}
	return c.expected()
}

// compareWithFarther weighs a wait in the nearest region against the quickest of the farther
// candidates, whether that is running, asleep, a standby or yet to be placed.
func compareWithFarther(near choice, farther []candidate, budget, patience time.Duration) choice {
	far := quickestOf(farther)
	if far.to == nil {
		return near
	}
	// allowed is the longest that the near wait may be. Once patience is spent, it is still no
	// shorter than the far wake, so that a boot which is nearly over is not left for a new one.
	allowed := max(far.expected()+patience, far.wakeTime())
	if far.expected() <= budget {
		leavesTimeForFar := budget - far.expected()
		if near.to.expected() > budget || far.wakeTime() < leavesTimeForFar {
			allowed = min(allowed, leavesTimeForFar)
		}
	} else if far.need.Waits() {
		return near
	}
	if near.to.expected() < allowed {
		near.maxHold = allowed - near.to.roundTrip
		return near
	}
	far.passedOver = near.to
	if near.need == admission.NeedWake {
		far.backgroundWake = near.to
	}
	return far
}

// holdTime returns how long a request is held at its choice before it looks at the other
// candidates again, which costs a round trip. That is soon if a machine elsewhere could come
// free, and otherwise only once the wake is well overdue.
func (c choice) holdTime(all []candidate, waited time.Duration) time.Duration {
	hold := c.shortHoldTime(waited)
	mayComeFree := func(other *candidate) bool {
		if other == c.to || other.target == nil || other.down {
			return false
		}
		return !other.standing.Has(admission.BelowHardLimit) && (other.target.soft > 0 || other.underWay)
	}
	if c.need == admission.NeedWake && best(all, mayComeFree, lessLoaded) == nil {
		return hold + maxHoldTime + 2*c.to.wakeTime
	}
	return hold
}

func (c choice) shortHoldTime(waited time.Duration) time.Duration {
	return min(max(waited/4, minHoldTime), maxHoldTime) + 2*c.to.roundTrip
}

func has(bits admission.Standing) func(*candidate) bool {
	return func(c *candidate) bool { return c.standing.Has(bits) }
}

func lessLoaded(a, b *candidate) bool { return a.effectiveLoad() < b.effectiveLoad() }

// lessLoadedInRegion never prefers another region, so best stays in the first that qualifies.
func lessLoadedInRegion(a, b *candidate) bool { return a.region == b.region && lessLoaded(a, b) }

// effectiveLoad is the load with a penalty for distance.
func (c *candidate) effectiveLoad() float64 {
	if c.target == nil || c.target.peer == nil {
		return c.load
	}
	// Whole steps keep noise in the round trips from sending light traffic to every host in turn.
	return c.load + hopLoad*float64(1+(c.roundTrip-max(c.distance, 0))/hopDistance)
}

// best returns the first of the best candidates that qualify, or nil.
func best(candidates []candidate, qualifies func(*candidate) bool, better func(a, b *candidate) bool) (found *candidate) {
	for i := range candidates {
		if c := &candidates[i]; qualifies(c) && (found == nil || better(c, found)) {
			found = c
		}
	}
	return found
}

// quickestOf returns the candidate that is expected to answer soonest. Among running machines, that is the nearest.
func quickestOf(candidates []candidate) choice {
	running := choice{to: best(candidates, has(admission.BelowHardLimit), lessLoadedInRegion), need: admission.NeedRoom}
	measuredWake := func(c *candidate) bool { return c.standing.Has(admission.Wakeable) && !c.unmeasured && !c.unhealthy() }
	wake := choice{to: best(candidates, measuredWake, func(a, b *candidate) bool { return a.expected() < b.expected() }), need: admission.NeedWake}
	if running.to == nil || wake.to != nil && wake.to.region != running.to.region && wake.expected() < running.expected() {
		return wake
	}
	return running
}

// wakeTime is how long the request would wait at its choice, and expected adds the way there.
func (c choice) wakeTime() time.Duration {
	if c.need.Waits() {
		return c.to.wakeTime
	}
	return 0
}

func (c choice) expected() time.Duration { return c.to.roundTrip + c.wakeTime() }
