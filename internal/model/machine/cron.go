package machine

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// zonePrefix begins a cron schedule that has a time zone. The zone is part of the schedule's text,
// and no field of its own, so that no node can keep the one and drop the other.
const zonePrefix = "CRON_TZ="

// cronSchedule is a cron expression that has been read.
type cronSchedule struct {
	// spec reads a time in that time's own zone.
	spec cron.Schedule
	zone *time.Location
	// fixedTime is set if neither the minute nor the hour begins with *.
	fixedTime bool
}

// IsCron reports whether the schedule is meant as a cron expression, valid or not.
func (s Schedule) IsCron() bool { return strings.ContainsAny(string(s), " \t@*=") }

// In returns a cron schedule with a time zone.
func (s Schedule) In(zone string) (Schedule, error) {
	if !s.IsCron() {
		return s, fmt.Errorf(`a time zone needs a cron schedule, such as "0 3 * * *": %q counts from the machine's creation`, s)
	}
	if strings.Contains(string(s), "=") {
		return s, fmt.Errorf("schedule %q has a time zone already", s)
	}
	if _, err := loadZone(zone); err != nil {
		return s, err
	}
	return Schedule(zonePrefix+zone+" ") + s, nil
}

func (s Schedule) parseCron() (c cronSchedule, err error) {
	fields := strings.Fields(string(s))
	c.zone = time.UTC
	if len(fields) > 0 && (strings.HasPrefix(fields[0], zonePrefix) || strings.HasPrefix(fields[0], "TZ=")) {
		_, zone, _ := strings.Cut(fields[0], "=")
		if c.zone, err = loadZone(zone); err != nil {
			return c, err
		}
		fields = fields[1:]
	}
	if len(fields) == 1 {
		fields = strings.Fields(expandNickname(fields[0]))
	}
	if len(fields) != 5 {
		return c, errors.New(`it needs five fields (minute, hour, day, month and weekday) in one pair of quotes, such as "30 3 * * mon-fri"`)
	}
	fields[4] = sundayAsZero(fields[4])
	c.fixedTime = fields[0][0] != '*' && fields[1][0] != '*'
	c.spec, err = cron.ParseStandard(strings.Join(fields, " "))
	return c, err
}

func expandNickname(name string) string {
	switch name {
	case "@hourly":
		return "0 * * * *"
	case "@daily", "@midnight":
		return "0 0 * * *"
	case "@weekly":
		return "0 0 * * 0"
	case "@monthly":
		return "0 0 1 * *"
	case "@yearly", "@annually":
		return "0 0 1 1 *"
	}
	return name
}

// sundayAsZero rewrites weekdays in which Sunday is 7 or ends a range, as crontab allows and the parser does not.
func sundayAsZero(weekdays string) string {
	items := strings.Split(strings.ToLower(weekdays), ",")
	for i, item := range items {
		first, last, _ := strings.Cut(item, "-")
		if item == "7" {
			items[i] = "0"
		} else if last == "7" || last == "sun" && first != "sun" {
			items[i] = first + "-6,0"
		}
	}
	return strings.Join(items, ",")
}

// next returns the first time after the given one at which the schedule is due, or the zero time.
//
// It treats a change of the clocks as cron(8) does. A fixed time that is skipped is due at the
// change, and one that is repeated is due only the first time. Other schedules follow the clock as
// it is. The library would skip the one and repeat the other, so it is only ever asked about one
// period with a constant offset from UTC.
func (c cronSchedule) next(after time.Time) time.Time {
	for at := after; ; {
		start, end := periodOf(at.In(c.zone))
		if c.fixedTime && !start.IsZero() {
			start = start.Add(max(-shiftAt(start), 0))
		}
		from := after
		if start.After(after) {
			from = start.Add(-time.Second)
		}
		next := c.spec.Next(from.In(time.FixedZone("", offsetAt(at.In(c.zone)))))
		switch {
		case next.IsZero(), end.IsZero(), next.Before(end):
			return next.UTC()
		case c.fixedTime && next.Before(end.Add(shiftAt(end))):
			return end.UTC()
		}
		at = end
	}
}

// periodOf returns a span around t in which its zone's offset is constant. A zero time means no bound.
func periodOf(t time.Time) (start, end time.Time) {
	start, end = t.ZoneBounds()
	if !end.IsZero() && !end.After(t) { // ZoneBounds ends a leap year a day early
		return t, t.Add(time.Hour)
	}
	return start, end
}

func offsetAt(t time.Time) (seconds int) {
	_, seconds = t.Zone()
	return seconds
}

// shiftAt returns how far the clocks of t's zone go forward at t.
func shiftAt(t time.Time) time.Duration {
	return time.Duration(offsetAt(t)-offsetAt(t.Add(-time.Second))) * time.Second
}
