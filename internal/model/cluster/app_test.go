package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestOneSideOfAPartitionWins(t *testing.T) {
	// A release is ID<FOLLOWS, where the id's digit is the version. ! marks a failure, and ? one by release 1.0.0.
	for history, want := range map[string]string{
		"a1 a2<a1":                    "a2",
		"a1 a2<a1!":                   "a1",
		"a1 a2<a1 b2<a1":              "b2 -a2",
		"a1 a2<a1 a3<a2 b2<a1":        "a3 -b2",
		"a1 a2<a1! a3<a1 b2<a1":       "a3 -b2",
		"a1 a2<a1 b2<a1!":             "a2",
		"a1 b1":                       "b1 -a1",
		"a1 a2<a1 b2<a1 b3<b2":        "b3 -a2",
		"a1 a2<a1 a3<a2 b2<a1 b3<b2!": "a3 -b2",
		"a1? a2? b2?":                 "b2",
	} {
		var releases []Release
		for i, word := range strings.Fields(history) {
			id, follows, _ := strings.Cut(strings.TrimRight(word, "!?"), "<")
			r := Release{ID: id, Follows: follows, Version: int(id[1] - '0'), Status: ReleaseComplete, CreatedAt: time.Unix(int64(i), 0)}
			r.Stated = !strings.ContainsAny(word, "!?")
			if strings.HasSuffix(word, "!") {
				r.Status = ReleaseFailed
			}
			releases = append(releases, r)
		}
		slices.SortFunc(releases, NewestFirst)
		MarkSuperseded(releases)
		got := RecordOf(releases).ID
		for _, r := range releases {
			if r.Status == ReleaseSuperseded {
				got += " -" + r.ID
			}
		}
		Equal(t, history, got, want)
	}
}
