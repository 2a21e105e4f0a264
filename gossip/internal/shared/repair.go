package shared

import "maps"

// Digest says what a set has.
type Digest struct {
	Seen     Clock  `json:"seen"`
	Checksum uint64 `json:"sum"`
}

// Delta is what one set has and another lacks.
type Delta struct {
	Progress Progress `codec:"p"`
	// Full is set if Records is the whole set.
	Full    bool     `codec:"w,omitempty"`
	Records []Record `codec:"r"`
}

// Digest returns the set's digest.
func (s *Set) Digest() Digest { return Digest{s.progress.Seen, s.checksum} }

// Checksum is equal on two sets that have the same records.
func (s *Set) Checksum() uint64 {
	sum := s.checksum
	for _, stamp := range s.progress.Seen {
		sum += stamp
	}
	return sum
}

// Delta returns what the set with the given digest lacks. That is the whole set if the other
// missed a collected deletion. It is also the whole set if both have seen the same writes and
// still differ, as when an old write reached a set that had collected the deletion which beats it.
func (s *Set) Delta(theirs Digest) Delta {
	d := Delta{Progress: s.progress}
	d.Full = !theirs.Seen.Covers(s.progress.Collected) || maps.Equal(theirs.Seen, s.progress.Seen) && theirs.Checksum != s.checksum
	if !d.Full && theirs.Seen.Covers(s.progress.Seen) {
		return d
	}
	for _, record := range s.records {
		if d.Full || record.Stamp > theirs.Seen.Of(record.Writer) {
			d.Records = append(d.Records, record)
		}
	}
	return d
}

// PlanMerge plans to merge a delta that was made for an earlier digest of this set.
func (s *Set) PlanMerge(d Delta) (c Change, needed bool) {
	theirs := make(map[string]Record, len(d.Records))
	for _, record := range d.Records {
		theirs[record.Key] = record
	}
	gone := map[string]bool{}
	c.Progress = Progress{s.progress.Seen.merged(d.Progress.Seen), s.progress.Collected}
	if d.Full {
		c.Progress.Collected = s.progress.Collected.merged(d.Progress.Collected)
		for key, ours := range s.records {
			other := theirs[key]
			if !ours.Deleted() && ours.Stamp <= d.Progress.Seen.Of(ours.Writer) && (other.Stamp != ours.Stamp || other.Writer != ours.Writer) {
				gone[key] = true
			}
		}
	}
	for key, record := range theirs {
		if record.Stamp > s.progress.Seen.Of(record.Writer) && (gone[key] || record.newerThan(s.records[key])) {
			c.Put = append(c.Put, record)
			delete(gone, key)
		}
	}
	for key := range gone {
		c.Drop = append(c.Drop, key)
	}
	return c, len(c.Put) > 0 || len(c.Drop) > 0 || !s.progress.Seen.Covers(d.Progress.Seen)
}
