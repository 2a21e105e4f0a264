package machine

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"rouse/internal/lab/testenv"
)

func TestAPathsPatternMatchesAsARegexpWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab/*]{0,6}`).Draw(t, "pattern")
		path := rapid.StringMatching(`[ab/]{0,8}`).Draw(t, "path")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(path)
		if got := matchesPattern(pattern, []byte(path)); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestARuleNeedsOneOfEachList(t *testing.T) {
	rule := Rule{Paths: []string{"/up", "/feed/*"}, Methods: []string{"get"}, UserAgents: []string{"Bot"}}
	for request, want := range map[string]bool{
		"GET /up googlebot": true, "GET /feed/a/b BOT": true, "POST /up bot": false, "GET /update bot": false, "GET /up firefox": false, "GET /up bo": false,
	} {
		parts := strings.Fields(request)
		testenv.Equal(t, request, rule.Matches([]byte(parts[0]), []byte(parts[1]), []byte(parts[2])), want)
	}
}

func parseTime(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse("2006-01-02 15:04", text)
	testenv.Check(t, err)
	return at
}

func TestWarmHoursFollowTheClockOnTheWall(t *testing.T) {
	office := Window{Days: []string{"mon-fri"}, From: "08:00", To: "18:00", Timezone: "Europe/Amsterdam"}
	night := Window{Days: []string{"Saturday-sun"}, From: "22:00", To: "02:00"}
	for _, c := range []struct {
		window    Window
		now, next string // in UTC
		warm      bool
	}{
		{office, "2026-03-27 06:59", "2026-03-27 07:00", false},
		{office, "2026-03-27 07:00", "2026-03-27 17:00", true},
		{office, "2026-03-27 17:00", "2026-03-30 06:00", false}, // summer time begins at the weekend
		{night, "2026-03-28 01:00", "2026-03-28 22:00", false},  // that night is Friday's
		{night, "2026-03-30 01:00", "2026-03-30 02:00", true},
		{Window{From: "00:00", To: "24:00"}, "2026-03-30 00:00", "2026-03-31 00:00", true},
	} {
		warm, next := InWarmWindow([]Window{c.window}, parseTime(t, c.now))
		testenv.Equal(t, "warm at "+c.now, warm, c.warm)
		testenv.Equal(t, "the change after "+c.now, next.UTC(), parseTime(t, c.next))
	}
}

func TestASchedulesTurnsCountFromItsOrigin(t *testing.T) {
	origin := parseTime(t, "2026-01-31 09:30")
	for _, c := range [][3]string{
		{"hourly", "2026-01-31 09:30", "2026-01-31 10:30"},
		{"daily", "2026-02-10 12:00", "2026-02-11 09:30"},
		{"weekly", "2026-01-01 00:00", "2026-02-07 09:30"},
		{"monthly", "2026-02-01 00:00", "2026-02-28 09:30"},
		{"monthly", "2026-02-28 09:30", "2026-03-31 09:30"},
		{"10m", "2026-01-31 09:55", "2026-01-31 10:00"},
	} {
		testenv.Equal(t, c[0]+" after "+c[1], Schedule(c[0]).Next(origin, parseTime(t, c[1])), parseTime(t, c[2]))
	}
	testenv.ErrorContains(t, Schedule("often").validate(), "hourly")
}
