package machine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // so that clients and hosts know the same zones
)

// Window is some hours on some days of each week. One that ends before it begins runs past
// midnight, and belongs to the day on which it begins.
type Window struct {
	// Days are names or ranges, such as "sat" and "mon-fri". None means every day.
	Days []string `json:"days,omitempty"`
	// From and To are times of day, such as "08:30".
	From string `json:"from"`
	To   string `json:"to"`
	// Timezone is UTC by default.
	Timezone string `json:"timezone,omitempty"`
}

type parsedWindow struct {
	days     [7]bool
	from, to time.Duration
	zone     *time.Location
}

// Validate refuses a window that cannot be read.
func (w Window) Validate() error {
	_, err := w.parse()
	return err
}

func (w Window) parse() (h parsedWindow, err error) {
	if h.zone, err = loadZone(w.Timezone); err != nil {
		return h, err
	}
	var fromErr, toErr error
	h.from, fromErr = parseClock("from", w.From)
	h.to, toErr = parseClock("to", w.To)
	h.days, err = parseDays(w.Days)
	if err = cmp.Or(fromErr, toErr, err); err == nil && h.from == h.to {
		err = errors.New(`warm hours begin when they end: for a whole day, write from = "00:00" and to = "24:00"`)
	}
	return h, err
}

// loadZone refuses "Local", which differs from node to node.
func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, fmt.Errorf(`timezone %q is unknown: write it like "Europe/Amsterdam" or "UTC"`, name)
	}
	return zone, nil
}

func parseClock(key, text string) (time.Duration, error) {
	const day = 24 * time.Hour
	for _, layout := range []string{"15:04", "15:04:05"} {
		if clock, err := time.Parse(layout, text); err == nil {
			return clock.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)), nil
		}
	}
	if text == "24:00" && key == "to" {
		return day, nil
	}
	return 0, fmt.Errorf(`%s is %q, which is not a time of day: write it like "08:00" or "17:30"`, key, text)
}

func parseDays(texts []string) (days [7]bool, err error) {
	if len(texts) == 0 {
		texts = []string{"mon-sun"}
	}
	for text := range strings.SplitSeq(strings.Join(texts, ","), ",") {
		ends := strings.SplitN(text, "-", 2)
		first := weekday(ends[0])
		last := weekday(ends[len(ends)-1])
		if first < 0 || last < 0 {
			return days, fmt.Errorf(`%q is not a day: write it like "sat" or "mon-fri"`, text)
		}
		for day := first; day != last; day = (day + 1) % 7 {
			days[day] = true
		}
		days[last] = true
	}
	return days, nil
}

func weekday(text string) int {
	text = strings.ToLower(strings.TrimSpace(text))
	return slices.IndexFunc(strings.Fields("sunday monday tuesday wednesday thursday friday saturday"), func(name string) bool {
		return len(text) >= 3 && strings.HasPrefix(name, text)
	})
}

// InWarmWindow reports whether any of the windows is open now, and when that may next change.
// With no windows, next is the zero time. Windows follow local time, through daylight saving.
func InWarmWindow(windows []Window, now time.Time) (warm bool, next time.Time) {
	for _, w := range windows {
		h, err := w.parse()
		for offset := -1; offset <= 7 && err == nil; offset++ {
			year, month, day := now.In(h.zone).Date()
			at := func(clock time.Duration) time.Time {
				return time.Date(year, month, day+offset, 0, 0, int(clock.Seconds()), 0, h.zone)
			}
			if !h.days[at(12*time.Hour).Weekday()] {
				continue
			}
			opens := at(h.from)
			closes := at(h.to)
			if h.to < h.from {
				closes = at(h.to + 24*time.Hour)
			}
			warm = warm || !now.Before(opens) && now.Before(closes)
			for _, edge := range []time.Time{opens, closes} {
				if edge.After(now) && (next.IsZero() || edge.Before(next)) {
					next = edge
				}
			}
		}
	}
	return warm, next
}
