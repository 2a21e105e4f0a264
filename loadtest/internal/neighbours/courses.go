package neighbours

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"rouse/loadtest/internal/abuse"
)

const (
	// smallLimit is the --max-connections of a crowded course, and crowd is more than that.
	smallLimit = 300
	crowd      = 320
	// maxDuration bounds how long one abuser runs.
	maxDuration = 10 * time.Minute
)

// course is one abuser, and the node and the apps that it needs.
type course struct {
	name, label string
	abuser      abuse.Abuser
	// apps is how many apps the abuser has on the abused node.
	apps int
	// crowded nodes have smallLimit. The quiet app is then also asked in HTTP/2 and through a second
	// edge, since streams and links compete for the same places.
	crowded bool
	// wakes is set if the hosts have room for only the abuser's apps, and the quiet app sleeps between requests.
	wakes bool
	// neverReady is set if the abuser's apps do not listen.
	neverReady bool
	// fillsDisk is set if the report is to show the growth of the node's files.
	fillsDisk bool
}

var courses = []course{
	{name: "silent", label: "silent connections", abuser: abuse.Silent(crowd), crowded: true},
	{name: "idle", label: "connections idle after a 404", abuser: abuse.IdleAfter404(crowd), crowded: true},
	{name: "posts", label: "unfinished POSTs", abuser: abuse.UnfinishedPosts(crowd), apps: 1, crowded: true},
	// The streams go to two apps, since one app's streams may take only half of a node's places.
	{name: "streams", label: "held HTTP/2 streams", abuser: abuse.HeldStreams(crowd), apps: 2, crowded: true},
	{name: "trickle", label: "trickling POSTs on a full host", abuser: abuse.Trickle(4), apps: 4, wakes: true},
	{name: "flood", label: "a flood of one app", abuser: abuse.Flood(500), apps: 1},
	{name: "herd", label: "a herd for an app that is never ready", abuser: abuse.Flood(crowd), apps: 1, crowded: true, neverReady: true},
	{name: "uploads", label: "uploads that nothing uses", abuser: abuse.UnusedUploads(2), apps: 1, fillsDisk: true},
	{name: "api", label: "a flood of the API", abuser: abuse.APIFlood(200), apps: 1},
}

// Courses returns the name of every course.
func Courses() (names []string) {
	for _, c := range courses {
		names = append(names, c.name)
	}
	return names
}

// Validate refuses unknown and repeated courses, and a duration that is too long.
func Validate(names []string, duration time.Duration) error {
	known := Courses()
	if len(names) == 0 {
		return fmt.Errorf("--courses is empty: name some of %s", strings.Join(known, ", "))
	}
	for i, name := range names {
		if !slices.Contains(known, name) || slices.Contains(names[:i], name) {
			return fmt.Errorf("--courses has %q: name each of %s at most once", name, strings.Join(known, ", "))
		}
	}
	if duration > maxDuration {
		return fmt.Errorf("--duration is %s: an abuser runs for %s at most", duration, maxDuration)
	}
	return nil
}
