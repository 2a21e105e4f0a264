// Package hostlog replicates the records that each node keeps about itself. It does no I/O and
// no locking.
//
// A node numbers its changes 1, 2, 3 within a generation, and begins a new generation at each
// start. For each node, a replica knows the number up to which it has every change. Single
// changes (rumours) may arrive in any order, twice or never, and an exchange of a digest and a
// delta repairs that. A change at or below the known number is ignored, so a deletion can be
// collected without the record coming back. A replica that missed a collected deletion is sent
// the whole log.
package hostlog

import (
	"bytes"
	"maps"
	"time"
)

// maxOutOfOrder caps the changes that are kept beyond a gap. A delta later brings any that were dropped.
const maxOutOfOrder = 4096

// Record is the newest change to one key. No value means a deletion.
type Record struct {
	Key   string `codec:"k"`
	Seq   uint64 `codec:"s"`
	Value []byte `codec:"v,omitempty"`
}

func (r Record) deleted() bool { return len(r.Value) == 0 }

// Position is a point in a node's log.
type Position struct {
	Origin     string `codec:"o" json:"origin"`
	Generation uint64 `codec:"g" json:"generation"`
	Seq        uint64 `codec:"s" json:"seq"`
}

// Rumour is one change, passed from node to node.
type Rumour struct {
	Origin     string `codec:"o"`
	Generation uint64 `codec:"g"`
	Record     Record `codec:"r"`
}

// Position returns the rumour's place in its origin's log.
func (r Rumour) Position() Position { return Position{r.Origin, r.Generation, r.Record.Seq} }

// log is a replica's copy of one node's records.
type log struct {
	generation uint64
	// records reflects every change up to contiguous, and the changes in outOfOrder.
	contiguous uint64
	outOfOrder map[uint64]struct{}
	// collected is the number of the newest deletion that was collected.
	collected uint64
	records   map[string]Record
	deletedAt map[string]time.Time
	// checksum is this log's part of the replica's checksum.
	checksum uint64
}

func newLog(generation uint64) *log {
	return &log{generation: generation, outOfOrder: map[uint64]struct{}{}, records: map[string]Record{}, deletedAt: map[string]time.Time{}}
}

func (l *log) has(seq uint64) bool {
	_, early := l.outOfOrder[seq]
	return seq <= l.contiguous || early
}

// advance raises contiguous to at least seq, and then past any changes that had come early.
func (l *log) advance(seq uint64) {
	if seq > l.contiguous {
		l.contiguous = seq
		maps.DeleteFunc(l.outOfOrder, func(early uint64, _ struct{}) bool { return early <= seq })
	}
	for l.has(l.contiguous + 1) {
		l.contiguous++
		delete(l.outOfOrder, l.contiguous)
	}
}

// Replica holds every node's log, its own included.
type Replica struct {
	self     string
	logs     map[string]*log
	onChange func(origin, key string, value []byte)
	// checksum is out of date for the logs in dirty.
	checksum uint64
	dirty    map[string]struct{}
}

// New returns a Replica for the node named self. onChange is called with each new value, and
// with nil for each record that is deleted.
func New(self string, generation uint64, onChange func(origin, key string, value []byte)) *Replica {
	return &Replica{self: self, logs: map[string]*log{self: newLog(generation)}, onChange: onChange, dirty: map[string]struct{}{self: {}}}
}

// Write changes one of the node's own records, and a nil value deletes the record. It reports
// false if the record already had that value.
func (r *Replica) Write(key string, value []byte, now time.Time) (Rumour, bool) {
	l := r.logs[r.self]
	if bytes.Equal(l.records[key].Value, value) {
		return Rumour{}, false
	}
	l.contiguous++
	r.markDirty(r.self)
	record := Record{key, l.contiguous, value}
	r.put(r.self, l, record, now)
	return Rumour{r.self, l.generation, record}, true
}

// OwnPosition returns the end of the node's own log.
func (r *Replica) OwnPosition() Position { return r.position(r.self) }

func (r *Replica) position(origin string) Position {
	return Position{origin, r.logs[origin].generation, r.logs[origin].contiguous}
}

// BumpGeneration moves the node's own log to a generation after the given one. Without this,
// the other nodes would ignore a node whose clock went back.
func (r *Replica) BumpGeneration(generation uint64) {
	own := r.logs[r.self]
	own.generation = max(own.generation, generation+1)
	r.markDirty(r.self)
}

// ApplyRumour applies a rumour, and reports whether it was new. A new generation is accepted
// only whole, from a delta, so that a restarting node's machines never vanish.
func (r *Replica) ApplyRumour(rumour Rumour, now time.Time) bool {
	l := r.logs[rumour.Origin]
	if l == nil || rumour.Origin == r.self || rumour.Generation != l.generation {
		return false
	}
	if l.has(rumour.Record.Seq) || len(l.outOfOrder) >= maxOutOfOrder {
		return false
	}
	r.put(rumour.Origin, l, rumour.Record, now)
	l.outOfOrder[rumour.Record.Seq] = struct{}{}
	l.advance(l.contiguous)
	r.markDirty(rumour.Origin)
	return true
}

// Has reports whether the replica has every change up to a position.
func (r *Replica) Has(m Position) bool {
	l := r.logs[m.Origin]
	return l != nil && (l.generation > m.Generation || l.generation == m.Generation && l.contiguous >= m.Seq)
}

// put keeps record unless the key has a newer one.
func (r *Replica) put(origin string, l *log, record Record, now time.Time) {
	old := l.records[record.Key]
	if old.Seq >= record.Seq {
		return
	}
	l.records[record.Key] = record
	delete(l.deletedAt, record.Key)
	if record.deleted() {
		record.Value = nil
		l.deletedAt[record.Key] = now
	}
	if !bytes.Equal(old.Value, record.Value) {
		r.onChange(origin, record.Key, record.Value)
	}
}

// Collect forgets the deletions that arrived before a time.
func (r *Replica) Collect(before time.Time) {
	for _, l := range r.logs {
		for key, at := range l.deletedAt {
			if seq := l.records[key].Seq; at.Before(before) && seq <= l.contiguous {
				l.collected = max(l.collected, seq)
				delete(l.records, key)
				delete(l.deletedAt, key)
			}
		}
	}
}

// Purge forgets all of another node's records but one. The log keeps its position, so no peer sends them again.
func (r *Replica) Purge(origin, keep string) {
	l := r.logs[origin]
	if l == nil || origin == r.self {
		return
	}
	l.collected = l.contiguous
	for key, record := range l.records {
		if key == keep {
			continue
		}
		delete(l.records, key)
		delete(l.deletedAt, key)
		if !record.deleted() {
			r.onChange(origin, key, nil)
		}
	}
}
