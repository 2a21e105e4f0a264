package wakeup

import (
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// reviewLocked finds machines that traffic keeps awake and does not need. While
// several run in the region, each one's peak is taken over an idle time, and
// published. If the rest could have carried all the peaks within their soft
// limits, the least busy is excess: it takes no more requests, and then sleeps.
//
// That is judged half an idle time after the peaks are taken. Hosts that judge at
// once then have the same figures, and do not each find their own the least busy.
func (g *Gate) reviewLocked(now time.Time) {
	if len(g.slots) == 0 || len(g.slots) == 1 && len(*g.neighbours.Load()) == 0 && g.reviewedAt.IsZero() {
		return
	}
	region := g.slots[0].status.Region
	several := len(g.runningInLocked(region)) > 1
	if several && !g.reviewedAt.IsZero() && now.Before(g.nextReviewLocked()) {
		return
	}
	if several && g.unjudged {
		if s := g.excessLocked(g.runningInLocked(region)); s != nil && !now.Before(s.status.AwakeUntil) {
			s.load.ScalingDown = true
		}
		g.unjudged = false
		return
	}
	g.unjudged = several
	for _, s := range g.slots {
		measured := several && s.endpoint != nil && !s.openedAt.After(g.reviewedAt)
		s.load = (cluster.Load{ScalingDown: s.load.ScalingDown})
		if measured {
			s.load.Measured = true
			s.load.Peak = s.peak
		}
		s.peak = s.inFlight
	}
	g.reviewedAt = now
	if !several {
		g.reviewedAt = time.Time{}
	}
}

func (g *Gate) nextReviewLocked() time.Time {
	switch {
	case g.reviewedAt.IsZero():
		return time.Time{}
	case g.unjudged:
		return g.reviewedAt.Add(g.limits.Idle.Std() / 2)
	}
	return g.reviewedAt.Add(g.limits.Idle.Std())
}

// excessLocked returns the region's excess machine, if it is one of this host's.
// Ties go to the newest. One that is not yet measured counts as full.
func (g *Gate) excessLocked(region []running) *slot {
	var least *running
	unused := 0
	for i, m := range region {
		if !m.load.Measured {
			continue
		}
		service := m.Config.Service()
		unused += service.Concurrency.Soft() - m.load.Peak
		if service.Autostop != machine.AutostopOff && (least == nil || m.load.Peak <= least.load.Peak) && !g.keptByMinimumLocked(m.Spec) {
			least = &region[i]
		}
	}
	if least == nil || unused < least.Config.Service().Concurrency.Soft() {
		return nil
	}
	return least.slot
}

// reprieveLocked puts an excess machine back to work, and reports whether there
// was one.
func (g *Gate) reprieveLocked(want Want) bool {
	for _, s := range g.slots {
		if s.load.ScalingDown && want.takes(s.status.ID) {
			s.load = cluster.Load{}
			g.publishLoadsLocked()
			return true
		}
	}
	return false
}

func (g *Gate) publishLoadsLocked() {
	for _, s := range g.slots {
		if s.load != s.publishedLoad && g.gates.opts.OnLoad != nil {
			s.publishedLoad = s.load
			g.gates.opts.OnLoad(s.status.ID, s.load)
		}
	}
}
