package chaos

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// commit is an append that a ledger has acknowledged.
type commit struct {
	id, position int
	// run is the process of the app that made the commit.
	run              string
	sentAt, answerAt time.Time
}

// commitLog is what one ledger's clients have been told. It does no I/O, and is safe for concurrent use.
//
// An append's position gives the one order that the history may have, so checking needs no search.
type commitLog struct {
	name string

	mu      sync.Mutex // guards the rest
	commits []commit
	highest int
}

// floor returns the highest position that has been acknowledged so far.
func (l *commitLog) floor() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.highest
}

func (l *commitLog) add(c commit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.commits = append(l.commits, c)
	l.highest = max(l.highest, c.position)
}

// checkRead is for a read of the last position, which was sent when floor had been acknowledged.
func (l *commitLog) checkRead(run string, position, floor int) []violation {
	if position >= floor {
		return nil
	}
	return []violation{staleReads.violationf("run %s of %s had %d entries, after %d were acknowledged", run, l.name, position, floor)}
}

// check compares the acknowledged commits with each other, and with the id that the ledger now has at each position.
func (l *commitLog) check(ids map[int]int) (found []violation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.commits {
		if ids[c.position] != c.id {
			found = append(found, lostCommits.violationf("%s lacks entry %d, which run %s acknowledged at %s", l.name, c.position, c.run, c.answerAt.Format(time.StampMilli)))
		}
	}
	if len(ids) > 0 && slices.Max(slices.Collect(maps.Keys(ids))) != len(ids) {
		found = append(found, lostCommits.violationf("%s has a gap among its %d entries", l.name, len(ids)))
	}
	return append(found, l.checkOneWriterLocked()...)
}

// checkOneWriterLocked finds two runs of which each has acknowledged a commit that was sent after the other had acknowledged one.
func (l *commitLog) checkOneWriterLocked() (found []violation) {
	type span struct{ firstAnswer, lastSent time.Time }
	spans := map[string]span{}
	for _, c := range l.commits {
		s, seen := spans[c.run]
		if !seen || c.answerAt.Before(s.firstAnswer) {
			s.firstAnswer = c.answerAt
		}
		if c.sentAt.After(s.lastSent) {
			s.lastSent = c.sentAt
		}
		spans[c.run] = s
	}
	for run, a := range spans {
		for other, b := range spans {
			if run < other && a.lastSent.After(b.firstAnswer) && b.lastSent.After(a.firstAnswer) {
				found = append(found, twoWriters.violationf("runs %s and %s of %s both wrote at about %s", run, other, l.name, b.firstAnswer.Format(time.StampMilli)))
			}
		}
	}
	return found
}

// totals counts the commits, and the runs that made any.
func (l *commitLog) totals() (commits, runs int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen := map[string]bool{}
	for _, c := range l.commits {
		seen[c.run] = true
	}
	return len(l.commits), len(seen)
}
