package machine

import (
	"fmt"
	"time"
)

// Schedule is how often a stopped machine is started: hourly, daily, weekly, monthly, or
// at an interval such as "10m".
type Schedule string

const monthly Schedule = "monthly"

func (s Schedule) interval() time.Duration {
	switch s {
	case "hourly":
		return time.Hour
	case "daily":
		return 24 * time.Hour
	case "weekly":
		return 7 * 24 * time.Hour
	default:
		interval, _ := time.ParseDuration(string(s))
		return interval
	}
}

func (s Schedule) validate() error {
	if s != "" && s != monthly && s.interval() < time.Second {
		return fmt.Errorf(`schedule %q is unknown: use hourly, daily, weekly, monthly, or an interval of a second or more, such as "10m"`, s)
	}
	return nil
}

// Next returns the first time after the given one at which a machine made at origin is
// due, or the zero time if it has no schedule.
func (s Schedule) Next(origin, after time.Time) time.Time {
	if interval := s.interval(); interval > 0 {
		return origin.Add(max(after.Sub(origin), 0).Truncate(interval) + interval)
	}
	for months := 1; s == monthly; months++ {
		next := origin.AddDate(0, months, 0)
		if next.Day() != origin.Day() { // the month is shorter, and its last day stands in
			next = next.AddDate(0, 0, -next.Day())
		}
		if next.After(after) {
			return next
		}
	}
	return time.Time{}
}
