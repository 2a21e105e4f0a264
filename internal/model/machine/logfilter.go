package machine

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxGrepBytes = 1024

// LogStreams lists the values of LogLine.Stream.
var LogStreams = []string{"stdout", "stderr", "console", StreamRouse}

// LogFilter selects lines. The zero value selects all.
type LogFilter struct {
	// Since is the time of the oldest line that is wanted.
	Since time.Time
	// Grep must match somewhere in a line's text.
	Grep *regexp.Regexp
	// Streams has the wanted streams, with commas between them.
	Streams string
}

// ParseLogFilter reads a filter as users write it. Any part may be empty. A duration counts back
// from now, and a time without a zone is in now's. An error begins with the name of the bad part.
func ParseLogFilter(since, grep, streams string, now time.Time) (filter LogFilter, err error) {
	filter.Since, err = parseSince(since, now)
	if err != nil {
		return filter, err
	}
	if len(grep) > maxGrepBytes {
		return filter, Errorf(ErrInvalid, "grep is over %d bytes long", maxGrepBytes)
	}
	if grep != "" {
		filter.Grep, err = regexp.Compile(grep)
	}
	if err != nil {
		return filter, Errorf(ErrInvalid, "grep is not a regular expression: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	}
	for stream := range strings.SplitSeq(streams, ",") {
		if streams != "" && !slices.Contains(LogStreams, stream) {
			return filter, Errorf(ErrInvalid, "stream is %q: use any of %s", stream, strings.Join(LogStreams, ", "))
		}
	}
	filter.Streams = streams
	return filter, nil
}

func parseSince(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	ago, err := time.ParseDuration(text)
	if err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	number, inDays := strings.CutSuffix(text, "d")
	days, err := strconv.ParseUint(number, 10, 16)
	if inDays && err == nil {
		return now.Add(-time.Duration(days) * 24 * time.Hour), nil
	}
	dated := strings.Replace(text, " ", "T", 1)
	timeToday := now.Format(time.DateOnly) + "T" + text
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		for _, candidate := range []string{dated, timeToday} {
			at, err := time.ParseInLocation(layout, candidate, now.Location())
			if err == nil {
				return at, nil
			}
		}
	}
	return time.Time{}, Errorf(ErrInvalid, "since is %q: write how long ago, such as 15m or 2d, or a time, such as 14:30 or 2026-03-01T14:30:00Z", text)
}

// IsZero reports whether the filter selects all lines.
func (f LogFilter) IsZero() bool { return f.Since.IsZero() && f.Grep == nil && f.Streams == "" }

// Matches reports whether the filter selects a line.
func (f LogFilter) Matches(line LogLine) bool {
	return !line.Time.Before(f.Since) && f.hasStream(line.Stream) && (f.Grep == nil || f.Grep.MatchString(line.Text))
}

func (f LogFilter) hasStream(name string) bool {
	for stream := range strings.SplitSeq(f.Streams, ",") {
		if stream == name {
			return true
		}
	}
	return f.Streams == ""
}
