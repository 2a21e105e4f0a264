package logarchive

import (
	"cmp"
	"os"
	"slices"
	"time"
)

// shippingGrace is how long after its machine's end a deleted app's log may wait, unseen, to be shipped.
const shippingGrace = 10 * time.Minute

// Limits bounds an archive.
type Limits struct {
	// Age counts from a machine's destruction.
	Age time.Duration
	// AppBytes and AppMachines are for each app, and Bytes and Machines for all together.
	AppBytes, Bytes       int64
	AppMachines, Machines int
}

// HostLimits are the limits of every host.
var HostLimits = Limits{Age: 7 * 24 * time.Hour, AppBytes: 64 << 20, AppMachines: 100, Bytes: 1 << 30, Machines: 10_000}

// Prune removes the logs that are beyond the limits, and those of apps that have been deleted.
func (a *Archive) Prune() {
	a.pruning.Lock()
	defer a.pruning.Unlock()
	now := time.Now()
	var unwanted []Entry
	var kept [][]Entry
	for key, entries := range a.byApp() {
		id, exists := a.opts.AppID(key.name)
		deleted := !exists || id != key.id
		var wanted []Entry
		for _, entry := range entries {
			age := now.Sub(entry.destroyedAt)
			awaitsShipping := deleted && age < shippingGrace && a.opts.Unshipped(entry.Machine)
			if age > a.opts.Limits.Age || deleted && !awaitsShipping {
				unwanted = append(unwanted, entry)
			} else {
				wanted = append(wanted, entry)
			}
		}
		kept = append(kept, wanted)
	}
	for _, entry := range slices.Concat(unwanted, a.opts.Limits.excess(kept)) {
		a.remove(entry)
	}
}

// byApp returns each app's entries, oldest first.
func (a *Archive) byApp() map[appKey][]Entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	apps := map[appKey][]Entry{}
	for key, entries := range a.apps {
		apps[key] = oldestFirst(entries)
	}
	return apps
}

// remove keeps the entry if its files stay, so that the next Prune tries again.
func (a *Archive) remove(entry Entry) {
	a.opts.BeforeRemove(entry.Machine)
	if err := os.RemoveAll(a.pathOf(entry)); err != nil {
		a.opts.Logger.Warn("a destroyed machine's logs were not removed", "app", entry.App, "machine", entry.Machine, "error", err)
		return
	}
	a.unindex(entry)
}

// share is one app's part of the archive.
type share struct {
	entries []Entry // oldest first
	bytes   int64
}

func (s *share) takeOldest() Entry {
	oldest := s.entries[0]
	s.entries = s.entries[1:]
	s.bytes -= oldest.bytes
	return oldest
}

// excess returns the entries that have to go, given each app's oldest first. When the host is over
// a limit, the app that has the most gives up its oldest.
func (l Limits) excess(apps [][]Entry) (excess []Entry) {
	var shares []*share
	var bytes int64
	var machines int
	for _, entries := range apps {
		s := &share{entries: entries, bytes: totalBytes(entries)}
		for s.bytes > l.AppBytes || len(s.entries) > l.AppMachines {
			excess = append(excess, s.takeOldest())
		}
		shares = append(shares, s)
		bytes += s.bytes
		machines += len(s.entries)
	}
	for bytes > l.Bytes || machines > l.Machines {
		heaviest := slices.MaxFunc(shares, func(a, b *share) int {
			if bytes > l.Bytes {
				return cmp.Compare(a.bytes, b.bytes)
			}
			return cmp.Compare(len(a.entries), len(b.entries))
		})
		oldest := heaviest.takeOldest()
		excess = append(excess, oldest)
		bytes -= oldest.bytes
		machines--
	}
	return excess
}
