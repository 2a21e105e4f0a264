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

	shortestTurn, longestTurn = 50 * time.Millisecond, time.Second
)

// prospect is what one host, or a placement in one region, could do for a request.
type prospect struct {
	target *target // nil for a placement
	region *region
	// known counts the app's machines in the region.
	known int
	// distance is the region's, and roundTrip the host's.
	distance, roundTrip time.Duration
	// wake is how long it should take to have a machine ready, if it has none.
	wake     time.Duration
	standing Standing
	// load is the edge's requests there, as a share of the soft limits.
	load float64
	// doubted is set if it is only thought not to be spare: by another request's
	// refusal, or by the edge's count, which includes requests on their way.
	doubted bool
	// underWay is set if a machine is booting, or being placed.
	underWay bool
	down     bool
	// failover is set if it has a standby for a machine whose host is down.
	failover bool
}

func (p *prospect) expected() time.Duration { return p.roundTrip + p.wake }

// choice is a request's next step.
type choice struct {
	to   *prospect // nil if there is nowhere to go
	need Need
	// limit, if set, ends a wait early, since another machine could serve.
	limit time.Duration
	// nudge is woken or placed meanwhile, for the requests to come.
	nudge *prospect
}

// choose is the edge's decision. It takes the nearest region that can do anything,
// and reorders prospects. left is what remains of the request's budget, and
// patience of its patience.
func choose(prospects []prospect, left, patience time.Duration) choice {
	slices.SortStableFunc(prospects, func(a, b prospect) int {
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
			return weigh(near, rest, left, patience)
		} else if near.to != nil {
			return near
		}
	}
	// Every machine is busy, unready or out of reach. The request joins a line.
	return choice{to: best(prospects, has(waitable), func(a, b *prospect) bool {
		return !a.down && b.down || a.down == b.down && a.region == b.region && lighter(a, b)
	})}
}

func chooseInRegion(region []prospect, patience time.Duration) choice {
	light := best(region, has(spare), lighter)
	roomy := best(region, has(room), lighter)
	grow := best(region, has(wakeable), func(a, b *prospect) bool { return wakeRank(a, patience) < wakeRank(b, patience) })
	if light == nil && grow != nil && !grow.underWay {
		// No machine is woken on hearsay.
		light = best(region, func(p *prospect) bool { return p.doubted }, lighter)
	}
	switch {
	case light != nil && grow == nil && best(region, func(p *prospect) bool { return p != light && p.standing&room != 0 }, lighter) == nil:
		return choice{to: light, need: NeedRoom} // a refusal at its soft limit would only bring the request back
	case light != nil:
		return choice{to: light, need: NeedSpare}
	case roomy != nil:
		return choice{to: roomy, need: NeedRoom, nudge: grow}
	case grow != nil:
		return choice{to: grow, need: NeedWake}
	}
	return choice{to: best(region, has(booting), lighter)}
}

// wakeRank prefers a machine that is on its way unless another is much quicker,
// and any machine that exists to a new one.
func wakeRank(p *prospect, patience time.Duration) time.Duration {
	switch {
	case p.target == nil:
		return 2 * ailingWake
	case p.underWay:
		return p.expected() - max(patience, 0)
	}
	return p.expected()
}

// weigh sets a wait in the nearest region against what further ones offer.
func weigh(near choice, further []prospect, left, patience time.Duration) choice {
	var meanwhile *prospect
	if near.need == NeedWake {
		meanwhile = near.to
	}
	if far := best(further, has(room), func(a, b *prospect) bool { return a.region == b.region && lighter(a, b) }); far != nil {
		// The near wait must leave time to go further after all.
		allowed := min(far.roundTrip+patience, left-far.roundTrip)
		if near.to.expected() >= allowed {
			return choice{to: far, need: NeedRoom, nudge: meanwhile}
		}
		near.limit = allowed - near.to.roundTrip
		return near
	}
	quickest := best(further, has(wakeable), func(a, b *prospect) bool { return a.expected() < b.expected() })
	if near.to.expected() > left && quickest != nil && quickest.expected() <= left {
		return choice{to: quickest, need: NeedWake, nudge: meanwhile}
	}
	return near
}

// turn returns how long a request waits at its choice before it looks at the others
// again, which costs a round trip. That is soon if a machine elsewhere could come
// free, and otherwise only once the wake is well overdue.
func (c choice) turn(all []prospect, waited time.Duration) time.Duration {
	turn := min(max(waited/4, shortestTurn), longestTurn) + 2*c.to.roundTrip
	busy := best(all, func(p *prospect) bool {
		return p != c.to && p.target != nil && !p.down && p.standing&room == 0 && (p.target.soft > 0 || p.underWay)
	}, lighter)
	if c.need == NeedWake && busy == nil {
		return turn + longestTurn + 2*c.to.wake
	}
	return turn
}

func has(standing Standing) func(*prospect) bool {
	return func(p *prospect) bool { return p.standing&standing != 0 }
}

func lighter(a, b *prospect) bool { return a.weight() < b.weight() }

func (p *prospect) weight() float64 {
	if p.target == nil || p.target.peer == nil {
		return p.load
	}
	// Whole steps keep noise from sending light traffic to every host in turn.
	return p.load + hopLoad*float64(1+(p.roundTrip-max(p.distance, 0))/hopDistance)
}

// best returns the first of the best prospects that qualify, or nil.
func best(prospects []prospect, qualifies func(*prospect) bool, better func(a, b *prospect) bool) (found *prospect) {
	for i := range prospects {
		if p := &prospects[i]; qualifies(p) && (found == nil || better(p, found)) {
			found = p
		}
	}
	return found
}
