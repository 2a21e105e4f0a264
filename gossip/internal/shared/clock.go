package shared

import (
	"fmt"
	"maps"
	"strings"
	"time"
)

// Clock holds a stamp for each writer.
//
// A writer is one start of a node, and is named DISK/BOOT. The entry DISK/ is a floor, which stands
// for all the starts on that disk, so that a clock does not grow with every start. A writer of
// release 1.0.0 has no disk in its name, and keeps an entry of its own.
type Clock map[string]uint64

// Writer returns the name under which one start of a node writes.
func Writer(disk, boot string) string {
	const enoughOfDisk = 10
	return disk[:min(len(disk), enoughOfDisk)] + "/" + boot
}

// floorOf returns the name of a writer's floor, or "" if it has none.
func floorOf(writer string) string { return writer[:strings.IndexByte(writer, '/')+1] }

// Of returns the stamp up to which the clock covers a writer.
func (c Clock) Of(writer string) uint64 { return max(c[writer], c[floorOf(writer)]) }

// Covers reports whether c is at least other, for every writer.
func (c Clock) Covers(other Clock) bool {
	for writer, stamp := range other {
		if c.Of(writer) < stamp {
			return false
		}
	}
	return true
}

func (c Clock) merged(other Clock) Clock {
	merged := Clock{}
	maps.Copy(merged, c)
	for writer, stamp := range other {
		merged[writer] = max(merged[writer], stamp)
	}
	maps.DeleteFunc(merged, func(writer string, stamp uint64) bool {
		return writer != floorOf(writer) && stamp <= merged[floorOf(writer)]
	})
	return merged
}

func (c Clock) latest() (latest uint64) {
	for _, stamp := range c {
		latest = max(latest, stamp)
	}
	return latest
}

// floorsFor returns the floors that would replace the entries for which old is true.
func (c Clock) floorsFor(old func(writer string, stamp uint64) bool) Clock {
	floors := Clock{}
	for writer, stamp := range c {
		if floor := floorOf(writer); floor != "" && floor != writer && old(writer, stamp) {
			floors[floor] = max(floors[floor], stamp)
		}
	}
	return floors
}

// PlanFold plans to replace the clocks' entries for the starts that last wrote before a time with
// floors. Every node of the cluster must know of floors.
func (s *Set) PlanFold(before time.Time) (c Change, needed bool) {
	seenFloors := s.progress.Seen.floorsFor(func(_ string, stamp uint64) bool { return stamp < stampAt(before) })
	seen := s.progress.Seen.merged(seenFloors)
	collectedFloors := s.progress.Collected.floorsFor(func(writer string, _ uint64) bool { return seen[writer] == 0 })
	c.Progress = Progress{seen, s.progress.Collected.merged(collectedFloors)}
	return c, len(seenFloors)+len(collectedFloors) > 0
}

func stampAt(t time.Time) uint64 { return uint64(max(t.UnixNano(), 1)) }

// CheckClock refuses a delta with a write that is over maxLead ahead of both now and all that the set
// has seen. Every later write would have to follow that one, and no deletion would be collected until
// then. A set that has seen nothing takes any delta, as does a maxLead of zero.
func (s *Set) CheckClock(d Delta, now time.Time, maxLead time.Duration) error {
	theirs := d.Progress.Seen.latest()
	for _, record := range d.Records {
		theirs = max(theirs, record.Stamp)
	}
	ours := max(s.progress.Seen.latest(), stampAt(now))
	if maxLead == 0 || len(s.progress.Seen) == 0 || theirs <= ours || theirs-ours <= uint64(maxLead) {
		return nil
	}
	return fmt.Errorf("it has a change dated %s, which is too far ahead of this node's clock (--max-clock-lead)", time.Unix(int64(theirs/1e9), 0).UTC().Format(time.DateOnly))
}
