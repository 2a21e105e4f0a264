package chaos

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestTheCommitLogFindsLossAndASecondWriter(t *testing.T) {
	// The nth commit has the id 10n, and is sent at second n.
	history := func(runs string, positions ...int) *commitLog {
		l := &commitLog{}
		for i, position := range positions {
			sentAt := time.Unix(int64(i+1), 0)
			l.add(commit{10 * (i + 1), position, runs[i : i+1], sentAt, sentAt.Add(time.Millisecond)})
		}
		return l
	}
	for name, c := range map[string]struct {
		log  *commitLog
		ids  map[int]int
		want []check
	}{
		"a clean failover":                 {history("aab", 1, 2, 3), map[int]int{1: 10, 2: 20, 3: 30}, nil},
		"a commit that got no answer":      {history("ab", 1, 3), map[int]int{1: 10, 2: 99, 3: 20}, nil},
		"a commit that the mirror lacked":  {history("aab", 1, 2, 2), map[int]int{1: 10, 2: 30}, []check{lostCommits}},
		"a gap":                            {history("aa", 1, 3), map[int]int{1: 10, 3: 20}, []check{lostCommits}},
		"an old primary that goes on":      {history("abab", 1, 2, 2, 3), map[int]int{1: 10, 2: 20, 3: 40}, []check{lostCommits, twoWriters}},
		"two writers that happen to agree": {history("abab", 1, 2, 3, 4), map[int]int{1: 10, 2: 20, 3: 30, 4: 40}, []check{twoWriters}},
	} {
		var got []check
		for _, v := range c.log.check(c.ids) {
			got = append(got, v.check)
		}
		Same(t, name, got, c.want)
	}
	Equal(t, "the violations of a stale read", len(history("a", 2).checkRead("a", 1, 2)), 1)
}
