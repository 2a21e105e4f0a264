package machine_test

import (
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestSinceIsADurationOrATime(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m":                       "03-10 09:30:00",
		"2d":                        "03-08 11:00:00",
		"09:15":                     "03-10 08:15:00",
		"2026-03-02":                "03-01 23:00:00",
		"2026-03-02 10:20:30.5":     "03-02 09:20:30.5",
		"2026-03-02T10:20:30Z":      "03-02 10:20:30",
		"2026-03-02T10:20:30-05:00": "03-02 15:20:30",
	} {
		filter, err := machine.ParseLogFilter(text, "", "", now)
		Check(t, err)
		Equal(t, text, filter.Since.UTC().Format("01-02 15:04:05.9"), want)
	}
}

func TestABadFilterNamesItsCause(t *testing.T) {
	for want, parts := range map[string][3]string{
		`since is "-5m"`:          {"-5m", "", ""},
		`since is "15"`:           {"15", "", ""},
		"missing closing )":       {"", "(", ""},
		"grep is over 1024 bytes": {"", strings.Repeat("a", 1025), ""},
		`stream is "err"`:         {"", "", "stdout,err"},
	} {
		_, err := machine.ParseLogFilter(parts[0], parts[1], parts[2], time.Now())
		ErrorContains(t, err, want)
	}
}
