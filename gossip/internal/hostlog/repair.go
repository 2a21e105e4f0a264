package hostlog

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"
	"time"
)

// Delta is what one replica has of a log, and another lacks.
type Delta struct {
	Mark  Mark     `codec:"m"`
	Ahead []uint64 `codec:"a,omitempty"`
	// Whole is set if Records is the whole log, so that what it lacks is deleted.
	Whole     bool     `codec:"w,omitempty"`
	Forgotten uint64   `codec:"f,omitempty"`
	Records   []Record `codec:"r"`
}

// Digest says how far the replica has one log, or with no origin each.
func (r *Replica) Digest(only string) (digest []Mark) {
	for origin := range r.chosen(only) {
		digest = append(digest, r.mark(origin))
	}
	return digest
}

func (r *Replica) chosen(only string) map[string]*log {
	if only == "" {
		return r.logs
	} else if l := r.logs[only]; l != nil {
		return map[string]*log{only: l}
	}
	return nil
}

func (r *Replica) touch(origin string) { r.unsummed[origin] = struct{}{} }

// Sum is equal on two replicas that have nothing to tell each other. Its cost follows
// the changes since the last call, and not the number of logs.
func (r *Replica) Sum() uint64 {
	for origin := range r.unsummed {
		l := r.logs[origin]
		r.sum -= l.sum
		l.sum = hashOf(Mark{origin, l.generation, l.through})
		for seq := range l.ahead {
			l.sum += hashOf(Mark{origin, l.generation, seq})
		}
		r.sum += l.sum
	}
	if len(r.unsummed) > 1 { // a map that has been large stays slow to walk
		r.unsummed = map[string]struct{}{}
	}
	clear(r.unsummed)
	return r.sum
}

func hashOf(m Mark) uint64 {
	hash := fnv.New64a()
	hash.Write(append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 128), m.Seq), m.Generation), m.Origin...))
	return hash.Sum64()
}

// Deltas returns what the replica with the given digest lacks of one log, or with no origin of each.
func (r *Replica) Deltas(digest []Mark, only string) (deltas []Delta) {
	theirs := make(map[string]Mark, len(digest))
	for _, m := range digest {
		theirs[m.Origin] = m
	}
	for origin, l := range r.chosen(only) {
		known, ok := theirs[origin]
		whole := !ok || known.Generation < l.generation || known.Seq < l.forgotten
		if known.Generation > l.generation || !whole && known.Seq >= l.through && len(l.ahead) == 0 {
			continue
		}
		deltas = append(deltas, r.delta(origin, whole, known.Seq))
	}
	return deltas
}

// Whole returns a delta with all of a log that the replica has.
func (r *Replica) Whole(origin string) Delta { return r.delta(origin, true, 0) }

func (r *Replica) delta(origin string, whole bool, after uint64) Delta {
	l := r.logs[origin]
	delta := Delta{Mark: r.mark(origin), Ahead: slices.Collect(maps.Keys(l.ahead)), Whole: whole, Forgotten: l.forgotten}
	for _, record := range l.records {
		if whole || record.Seq > after {
			delta.Records = append(delta.Records, record)
		}
	}
	return delta
}

// Apply merges a delta that was made for an earlier digest of this replica, and
// reports whether it brought the log further. Its own log is left alone.
func (r *Replica) Apply(d Delta, now time.Time) bool {
	origin := d.Mark.Origin
	l := r.logs[origin]
	switch {
	case origin == r.self, l != nil && l.generation > d.Mark.Generation:
		return false
	case l == nil || l.generation < d.Mark.Generation:
		if d.Whole {
			r.replace(origin, d, now)
		}
		return d.Whole
	}
	before := l.through
	if d.Whole {
		r.dropAllBut(origin, l, d)
	}
	for _, record := range d.Records {
		if record.Seq > l.through {
			r.put(origin, l, record, now)
		}
	}
	l.catchUp(d)
	r.touch(origin)
	return l.through > before
}

func (l *log) catchUp(d Delta) {
	if d.Whole {
		l.forgotten = max(l.forgotten, d.Forgotten)
	}
	for _, seq := range d.Ahead {
		if seq > l.through {
			l.ahead[seq] = struct{}{}
		}
	}
	l.advance(d.Mark.Seq)
}

// dropAllBut removes the records that a whole log must have seen, and lacks.
func (r *Replica) dropAllBut(origin string, l *log, d Delta) {
	kept := make(map[string]bool, len(d.Records))
	for _, record := range d.Records {
		kept[record.Key] = true
	}
	for key, record := range l.records {
		if !kept[key] && record.Seq <= d.Mark.Seq {
			delete(l.records, key)
			delete(l.deletedAt, key)
			if !record.deleted() {
				r.onChange(origin, key, nil)
			}
		}
	}
}

// replace takes a new generation, and tells only of what differs from the old.
func (r *Replica) replace(origin string, d Delta, now time.Time) {
	var old map[string]Record
	if l := r.logs[origin]; l != nil {
		old = l.records
		r.sum = r.sum - l.sum
	}
	l := newLog(d.Mark.Generation)
	r.logs[origin] = l
	r.touch(origin)
	for _, record := range d.Records {
		l.records[record.Key] = record
		if record.deleted() {
			l.deletedAt[record.Key] = now
		} else if !bytes.Equal(old[record.Key].Value, record.Value) {
			r.onChange(origin, record.Key, record.Value)
		}
	}
	for key, record := range old {
		if !record.deleted() && l.records[key].deleted() {
			r.onChange(origin, key, nil)
		}
	}
	l.catchUp(d)
}
