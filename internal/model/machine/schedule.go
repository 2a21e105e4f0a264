package machine

import (
	"fmt"
	"time"
)

// Schedule is when a stopped machine is started: hourly, daily, weekly, monthly, at an interval
// such as "10m", or by a cron expression such as "CRON_TZ=Europe/Amsterdam 30 3 * * *".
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
	if s.IsCron() {
		parsed, err := s.parseCron()
		if err != nil {
			return fmt.Errorf("schedule %q is not valid: %w", s, err)
		}
		if parsed.next(time.Now()).IsZero() {
			return fmt.Errorf("schedule %q is never due: check its day and month", s)
		}
		return nil
	}
	if s != "" && s != monthly && s.interval() < time.Second {
		return fmt.Errorf(`schedule %q is unknown: use hourly, daily, weekly, monthly, an interval of a second or more, such as "10m", or cron's "30 3 * * *"`, s)
	}
	return nil
}

// Next returns the first time after the given one at which a machine made at origin is
// due, or the zero time if it never is.
func (s Schedule) Next(origin, after time.Time) time.Time {
	if s.IsCron() {
		parsed, err := s.parseCron()
		if err != nil {
			return time.Time{}
		}
		return parsed.next(after)
	}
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
