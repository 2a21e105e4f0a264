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
	Position   Position `codec:"m"`
	OutOfOrder []uint64 `codec:"a,omitempty"`
	// Full is set if Records is the whole log, so that any record which is not in it has been deleted.
	Full      bool     `codec:"w,omitempty"`
	Collected uint64   `codec:"f,omitempty"`
	Records   []Record `codec:"r"`
}

// Digest returns how far the replica has the log of one origin, or of every origin if only is empty.
func (r *Replica) Digest(only string) (digest []Position) {
	for origin := range r.selectLogs(only) {
		digest = append(digest, r.position(origin))
	}
	return digest
}

func (r *Replica) selectLogs(only string) map[string]*log {
	if only == "" {
		return r.logs
	}
	if l := r.logs[only]; l != nil {
		return map[string]*log{only: l}
	}
	return nil
}

func (r *Replica) markDirty(origin string) { r.dirty[origin] = struct{}{} }

// Checksum is equal on two replicas that have the same changes. Its cost depends on the number
// of logs that changed since the last call, and not on the number of logs.
func (r *Replica) Checksum() uint64 {
	for origin := range r.dirty {
		l := r.logs[origin]
		r.checksum -= l.checksum
		l.checksum = hashOf(Position{origin, l.generation, l.contiguous})
		for seq := range l.outOfOrder {
			l.checksum += hashOf(Position{origin, l.generation, seq})
		}
		r.checksum += l.checksum
	}
	if len(r.dirty) > 1 { // a map that has been large stays slow to walk
		r.dirty = map[string]struct{}{}
	}
	clear(r.dirty)
	return r.checksum
}

func hashOf(m Position) uint64 {
	hash := fnv.New64a()
	data := make([]byte, 0, 128)
	data = binary.BigEndian.AppendUint64(data, m.Seq)
	data = binary.BigEndian.AppendUint64(data, m.Generation)
	hash.Write(append(data, m.Origin...))
	return hash.Sum64()
}

// Deltas returns what the replica with the given digest lacks of one log, or of every log if only is empty.
func (r *Replica) Deltas(digest []Position, only string) (deltas []Delta) {
	theirs := make(map[string]Position, len(digest))
	for _, m := range digest {
		theirs[m.Origin] = m
	}
	for origin, l := range r.selectLogs(only) {
		known, ok := theirs[origin]
		full := !ok || known.Generation < l.generation || known.Seq < l.collected
		if known.Generation > l.generation || !full && known.Seq >= l.contiguous && len(l.outOfOrder) == 0 {
			continue
		}
		deltas = append(deltas, r.delta(origin, full, known.Seq))
	}
	return deltas
}

// FullDelta returns a delta with all of a log that the replica has.
func (r *Replica) FullDelta(origin string) Delta { return r.delta(origin, true, 0) }

func (r *Replica) delta(origin string, full bool, after uint64) Delta {
	l := r.logs[origin]
	delta := Delta{Position: r.position(origin), OutOfOrder: slices.Collect(maps.Keys(l.outOfOrder)), Full: full, Collected: l.collected}
	for _, record := range l.records {
		if full || record.Seq > after {
			delta.Records = append(delta.Records, record)
		}
	}
	return delta
}

// ApplyDelta merges a delta that was made for an earlier digest of this replica, and reports
// whether the log advanced. It ignores a delta for the node's own log.
func (r *Replica) ApplyDelta(d Delta, now time.Time) bool {
	origin := d.Position.Origin
	l := r.logs[origin]
	switch {
	case origin == r.self, l != nil && l.generation > d.Position.Generation:
		return false
	case l == nil || l.generation < d.Position.Generation:
		if d.Full {
			r.replaceLog(origin, d, now)
		}
		return d.Full
	}
	before := l.contiguous
	if d.Full {
		r.dropMissing(origin, l, d)
	}
	for _, record := range d.Records {
		if record.Seq > l.contiguous {
			r.put(origin, l, record, now)
		}
	}
	l.advanceTo(d)
	r.markDirty(origin)
	return l.contiguous > before
}

func (l *log) advanceTo(d Delta) {
	if d.Full {
		l.collected = max(l.collected, d.Collected)
	}
	for _, seq := range d.OutOfOrder {
		if seq > l.contiguous {
			l.outOfOrder[seq] = struct{}{}
		}
	}
	l.advance(d.Position.Seq)
}

// dropMissing removes the records that a full delta is late enough to contain, and does not.
func (r *Replica) dropMissing(origin string, l *log, d Delta) {
	kept := make(map[string]bool, len(d.Records))
	for _, record := range d.Records {
		kept[record.Key] = true
	}
	for key, record := range l.records {
		if !kept[key] && record.Seq <= d.Position.Seq {
			delete(l.records, key)
			delete(l.deletedAt, key)
			if !record.deleted() {
				r.onChange(origin, key, nil)
			}
		}
	}
}

// replaceLog replaces a log with a new generation. It calls onChange only for what differs from the old log.
func (r *Replica) replaceLog(origin string, d Delta, now time.Time) {
	var old map[string]Record
	if l := r.logs[origin]; l != nil {
		old = l.records
		r.checksum -= l.checksum
	}
	l := newLog(d.Position.Generation)
	r.logs[origin] = l
	r.markDirty(origin)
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
	l.advanceTo(d)
}
