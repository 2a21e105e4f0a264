// Package shared replicates the records that no node owns, such as apps. The
// last writer wins, by a hybrid logical clock.
//
// For each writer, a set knows the stamp up to which it has seen every write. Writes travel only
// in deltas, which keep that true. So a deletion can be collected without the record coming back:
// if another set has seen a write and lacks its record, the record was deleted there.
package shared

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"
	"time"
)

// Record is the newest write to one key. No value means a deletion.
type Record struct {
	Key string `codec:"k" json:"key"`
	// Stamp is in Unix nanoseconds, or later if the writer had seen a later one.
	Stamp  uint64 `codec:"s" json:"stamp"`
	Writer string `codec:"w" json:"writer"`
	Value  []byte `codec:"v,omitempty" json:"value,omitempty"`
}

// Deleted reports whether the record stands for a deletion.
func (r Record) Deleted() bool { return len(r.Value) == 0 }

func (r Record) newerThan(other Record) bool {
	return cmp.Or(cmp.Compare(r.Stamp, other.Stamp), cmp.Compare(r.Writer, other.Writer)) > 0
}

func (r Record) hash() uint64 {
	if r.Deleted() {
		return 0 // sets collect deletions at different times
	}
	hash := fnv.New64a()
	hash.Write(append(binary.BigEndian.AppendUint64(nil, r.Stamp), r.Writer...))
	return hash.Sum64()
}

// Progress is the writes that a set has seen, and the deletions that it has collected. Its clocks are never modified.
type Progress struct {
	Seen      Clock `codec:"s" json:"seen"`
	Collected Clock `codec:"f" json:"forgotten"`
}

// Change is a step from one state of a set to the next. The caller stores it durably, and then
// calls Commit.
type Change struct {
	Put      []Record
	Drop     []string
	Progress Progress
}

// Set holds the records. It does no I/O and no locking.
type Set struct {
	records  map[string]Record
	progress Progress
	checksum uint64
}

// NewSet returns an empty Set.
func NewSet() *Set { return &Set{records: map[string]Record{}} }

// Commit applies a change, which must be the last one that was planned. onChange is called with
// each new value, and with nil for each record that is deleted.
func (s *Set) Commit(c Change, onChange func(key string, value []byte)) {
	for _, key := range c.Drop {
		old := s.records[key]
		delete(s.records, key)
		s.checksum -= old.hash()
		if !old.Deleted() {
			onChange(key, nil)
		}
	}
	for _, record := range c.Put {
		old := s.records[record.Key]
		s.records[record.Key] = record
		s.checksum += record.hash() - old.hash()
		if !record.Deleted() {
			onChange(record.Key, record.Value)
		} else if !old.Deleted() {
			onChange(record.Key, nil)
		}
	}
	s.progress = c.Progress
}

// PlanWrite plans a write that follows all that the set has seen. A writer's
// name must be new with each start, so that a restored backup cannot claim to
// have seen the writes that it lost.
func (s *Set) PlanWrite(writer, key string, value []byte, now time.Time) Change {
	return s.PlanWrites(writer, map[string][]byte{key: value}, now)
}

// PlanWrites is PlanWrite for several keys, each with a stamp of its own.
func (s *Set) PlanWrites(writer string, values map[string][]byte, now time.Time) (c Change) {
	stamp := max(stampAt(now), s.progress.Seen.latest()+1)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		c.Put = append(c.Put, Record{key, stamp, writer, values[key]})
		stamp++
	}
	c.Progress = Progress{s.progress.Seen.merged(Clock{writer: stamp - 1}), s.progress.Collected}
	return c
}

// PlanCollect plans to forget the deletions that were made before a time.
func (s *Set) PlanCollect(before time.Time) (c Change, needed bool) {
	collected := Clock{}
	for key, record := range s.records {
		if record.Deleted() && record.Stamp < stampAt(before) {
			c.Drop = append(c.Drop, key)
			collected[record.Writer] = max(collected[record.Writer], record.Stamp)
		}
	}
	c.Progress = Progress{s.progress.Seen, s.progress.Collected.merged(collected)}
	return c, len(c.Drop) > 0
}

// WrittenBefore reports whether a key's newest write was made before a time.
func (s *Set) WrittenBefore(key string, t time.Time) bool { return s.records[key].Stamp < stampAt(t) }
