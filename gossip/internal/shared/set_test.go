package shared

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"
)

// simSet is a set, with the view that its changes have built. Every value is
// unique, so one that returns has been resurrected.
type simSet struct {
	*Set
	t          *testing.T
	name       string
	skew       time.Duration
	view       map[string]string
	superseded map[string]bool
}

func newSimSet(t *testing.T, name string) *simSet {
	return &simSet{Set: NewSet(), t: t, name: name, view: map[string]string{}, superseded: map[string]bool{}}
}

func (s *simSet) commit(c Change, needed bool) {
	if !needed {
		return
	}
	s.Commit(c, func(key string, value []byte) {
		if value != nil && s.superseded[string(value)] {
			s.t.Fatalf("on %s, %s came back as %s", s.name, key, value)
		}
		s.superseded[s.view[key]] = true
		delete(s.view, key)
		if value != nil {
			s.view[key] = string(value)
		}
	})
}

func (s *simSet) pull(from *simSet) { s.commit(s.PlanMerge(from.Delta(s.Digest()))) }

func TestSetsConvergeWithoutResurrection(t *testing.T) {
	for seed := range uint64(600) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { simulate(t, rand.New(rand.NewPCG(seed, 2)), seed%2 == 0) })
	}
}

// simulate delays, loses, repeats and reorders deltas between skewed clocks.
func simulate(t *testing.T, random *rand.Rand, collects bool) {
	type message struct {
		to    *simSet
		delta Delta
	}
	var sets []*simSet
	var network []message
	for i := range 2 + random.IntN(4) {
		sets = append(sets, newSimSet(t, fmt.Sprint("n", i)))
		sets[i].skew = time.Duration(random.IntN(40)-20) * time.Second
	}
	now := time.Unix(1e9, 0)
	newest := map[string]Record{}
	side := map[*simSet]int{}
	written := map[string]Record{}
	overwritten := map[string]bool{} // by value
	for step := range 300 {
		now = now.Add(time.Second)
		s := sets[random.IntN(len(sets))]
		roll := random.IntN(100)
		switch {
		case roll < 25:
			var value []byte
			if random.IntN(3) > 0 {
				value = fmt.Append(nil, step)
			}
			c := s.PlanWrite(Writer(s.name, fmt.Sprint(step/30)), fmt.Sprint("k", random.IntN(5)), value, now.Add(s.skew))
			for earlier, record := range written {
				if record.Key == c.Put[0].Key && record.Stamp <= s.progress.Seen.Of(record.Writer) {
					overwritten[earlier] = true
				}
			}
			written[string(value)] = c.Put[0]
			s.commit(c, true)
			if c.Put[0].newerThan(newest[c.Put[0].Key]) {
				newest[c.Put[0].Key] = c.Put[0]
			}
		case roll < 55:
			if from := sets[random.IntN(len(sets))]; side[from] == side[s] {
				network = append(network, message{s, from.Delta(s.Digest())})
			}
		case roll < 85 && len(network) > 0:
			i := random.IntN(len(network))
			fate := random.IntN(10)
			m := network[i]
			if fate < 8 {
				m.to.commit(m.to.PlanMerge(m.delta))
			}
			if fate > 1 {
				network = append(network[:i], network[i+1:]...)
			}
		case roll < 95 && collects:
			s.commit(s.PlanCollect(now.Add(s.skew)))
			s.commit(s.PlanFold(now.Add(s.skew)))
		default:
			side[s] = random.IntN(2)
		}
	}
	for range 3 {
		for _, to := range sets {
			for _, from := range sets {
				if to.Checksum() != from.Checksum() {
					to.pull(from)
				}
			}
		}
	}
	for _, s := range sets {
		if !maps.Equal(s.view, sets[0].view) || s.Checksum() != sets[0].Checksum() {
			t.Fatalf("%s has %v, and %s has %v", s.name, s.view, sets[0].name, sets[0].view)
		}
		for key, value := range s.view {
			if overwritten[value] {
				t.Fatalf("%s has %s=%s, which a later writer had seen", s.name, key, value)
			}
		}
		// Once a deletion is forgotten, an older write that it never met may stand.
		for key, last := range newest {
			if s.view[key] != string(last.Value) && (!collects || !last.Deleted()) {
				t.Fatalf("%s has %s=%q, and the last write was %q", s.name, key, s.view[key], last.Value)
			}
		}
	}
}

func TestASetThatMissedAForgottenDeletionDropsTheRecord(t *testing.T) {
	now := time.Unix(1e9, 0)
	home := newSimSet(t, "home")
	away := newSimSet(t, "away")
	home.commit(home.PlanWrite("home", "old", []byte("1"), now), true)
	away.pull(home)
	home.commit(home.PlanWrite("home", "old", nil, now), true)
	home.commit(home.PlanCollect(now.Add(time.Hour)))
	away.commit(away.PlanWrite("away", "new", []byte("2"), now), true)
	if len(home.records) != 0 {
		t.Fatalf("the deletion was not collected: %v", home.records)
	}
	home.pull(away)
	away.pull(home)
	for _, s := range []*simSet{home, away} {
		if fmt.Sprint(s.view) != "map[new:2]" {
			t.Errorf("%s has %v, want only the new record", s.name, s.view)
		}
	}
}
