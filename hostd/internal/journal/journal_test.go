package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	bolt "go.etcd.io/bbolt"

	. "rouse/internal/lab/testenv"
)

var (
	numbers = Stream[int]{Tag: 'n', Keep: 3}
	texts   = Stream[string]{Tag: 't', Keep: 5}
)

func open(t *testing.T) *Journal {
	t.Helper()
	j, err := Open(filepath.Join(t.TempDir(), "log.db"))
	Check(t, err)
	t.Cleanup(func() { Check(t, j.Close()) })
	return j
}

func newestNumbers(t *testing.T, j *Journal, id string) string {
	t.Helper()
	entries, err := numbers.Newest(j, id, 10)
	Check(t, err)
	return fmt.Sprint(entries)
}

func TestConcurrentMachinesKeepTheirOwnNewestEntries(t *testing.T) {
	j := open(t)
	ids := []string{"a", "ab", "b", "c"}
	var writers sync.WaitGroup
	for _, id := range ids {
		writers.Go(func() {
			for n := range 20 {
				if err := j.Commit(numbers.Append(id, n), texts.Append(id, id)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	Check(t, j.Commit(Forget("a")))
	left, err := j.IDs()
	Check(t, err)
	Equal(t, "machines", strings.Join(left, " "), "ab b c")
	for _, id := range left {
		Equal(t, "entries of "+id, newestNumbers(t, j, id), "[19 18 17]")
	}
}

func TestACommitIsAllOrNothing(t *testing.T) {
	j := open(t)
	ErrorContains(t, j.Commit(numbers.Append("a", 1), func(*bolt.Bucket) error { return errors.New("no") }), "log.db")
	Equal(t, "entries", newestNumbers(t, j, "a"), "[]")
}

func TestTheJournalStopsGrowing(t *testing.T) {
	j := open(t)
	j.db.NoSync = true
	sizeAfter := func(commits int) int64 {
		for range commits {
			Check(t, j.Commit(texts.Append("a", strings.Repeat("x", 500))))
		}
		return j.Bytes()
	}
	early := sizeAfter(100)
	Equal(t, "the journal has a size", early > 0, true)
	Equal(t, "size after 5000 more commits", sizeAfter(5000), early)
}
