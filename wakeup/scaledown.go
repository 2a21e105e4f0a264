package wakeup

import (
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// scaleDownLocked finds machines that traffic keeps awake and does not need. While
// several run in the region, each one's peak is taken over an idle time, and
// published. If the rest could have carried all the peaks within their soft
// limits, the least busy is excess: it takes no more requests, and then sleeps.
//
// That is judged half an idle time after the peaks are taken. Hosts that judge at
// once then have the same figures, and do not each find their own the least busy.
func (g *Gate) scaleDownLocked(now time.Time) {
	if len(g.slots) == 0 || len(g.slots) == 1 && len(*g.remote.Load()) == 0 && g.peaksTakenAt.IsZero() {
		return
	}
	region := g.slots[0].status.Region
	several := len(g.runningInLocked(region)) > 1
	if several && !g.peaksTakenAt.IsZero() && now.Before(g.nextScaleDownStepLocked()) {
		return
	}
	if several && g.peaksUnjudged {
		if s := g.surplusLocked(g.runningInLocked(region)); s != nil && !now.Before(s.status.AwakeUntil) {
			s.load.ScalingDown = true
		}
		g.peaksUnjudged = false
		return
	}
	g.peaksUnjudged = several
	for _, s := range g.slots {
		measured := several && s.endpoint != nil && !s.readyAt.After(g.peaksTakenAt)
		s.load = (cluster.Load{ScalingDown: s.load.ScalingDown})
		if measured {
			s.load.Measured = true
			s.load.Peak = s.peak
		}
		s.peak = s.inFlight
	}
	g.peaksTakenAt = now
	if !several {
		g.peaksTakenAt = time.Time{}
	}
}

func (g *Gate) nextScaleDownStepLocked() time.Time {
	switch {
	case g.peaksTakenAt.IsZero():
		return time.Time{}
	case g.peaksUnjudged:
		return g.peaksTakenAt.Add(g.limits.Idle.Std() / 2)
	}
	return g.peaksTakenAt.Add(g.limits.Idle.Std())
}

// surplusLocked returns the region's excess machine, if it is one of this host's.
// Ties go to the newest. One that is not yet measured counts as full.
func (g *Gate) surplusLocked(region []runningMachine) *slot {
	var least *runningMachine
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

// cancelScaleDownLocked puts an excess machine back to work, and reports whether there
// was one.
func (g *Gate) cancelScaleDownLocked(want Want) bool {
	for _, s := range g.slots {
		if s.load.ScalingDown && want.Matches(s.status.ID) {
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
