package chaos

import (
	"slices"
	"sync"
	"time"
)

type outageKind int

const (
	// partitioned means that some links between nodes were cut.
	partitioned outageKind = iota
	// paused means that a node, or this process, did not run.
	paused
)

// outage is a period in which some node was silent: it neither answered nor refused connections.
type outage struct {
	kind outageKind
	// to is zero while the outage lasts.
	from, to time.Time
}

// overlap returns how much of a period falls within the outage.
func (o outage) overlap(from, to time.Time) time.Duration {
	if o.from.After(from) {
		from = o.from
	}
	if !o.to.IsZero() && o.to.Before(to) {
		to = o.to
	}
	return max(to.Sub(from), 0)
}

// outageLog has the recent outages. It is safe for concurrent use.
type outageLog struct {
	// retention is how long an outage is kept after its end. No request lasts longer.
	retention time.Duration

	mu      sync.Mutex // guards outages, and the fields of each
	outages []*outage
}

// begin records an outage, which lasts until end is called.
func (l *outageLog) begin(from time.Time, kind outageKind) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outages = slices.DeleteFunc(l.outages, func(o *outage) bool { return !o.to.IsZero() && time.Since(o.to) > l.retention })
	begun := &outage{kind: kind, from: from}
	l.outages = append(l.outages, begun)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		begun.to = time.Now()
	}
}

func (l *outageLog) recent() (outages []outage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.outages {
		outages = append(outages, *o)
	}
	return outages
}
