package machine

import (
	"testing"
	"time"

	"rouse/internal/lab/testenv"
)

func TestCronSchedulesAcrossChangesOfTheClock(t *testing.T) {
	const amsterdam = "CRON_TZ=Europe/Amsterdam "
	// Each case has a schedule, a start, and the runs that follow. All times are UTC.
	for name, c := range map[string][]string{
		"UTC by default":             {"30 3 * * mon-fri", "2026-01-02 03:30", "2026-01-05 03:30"},
		"Sunday as 7":                {"0 0 * * 6-7", "2026-01-01 00:00", "2026-01-03 00:00", "2026-01-04 00:00", "2026-01-10 00:00"},
		"a nickname":                 {amsterdam + "@daily", "2026-01-01 12:00", "2026-01-01 23:00"},
		"the same local time":        {amsterdam + "0 9 * * *", "2026-03-28 00:00", "2026-03-28 08:00", "2026-03-29 07:00"},
		"a skipped time":             {amsterdam + "15,30 2 * * *", "2026-03-28 02:00", "2026-03-29 01:00", "2026-03-30 00:15"},
		"a repeated time":            {amsterdam + "30 2 * * *", "2026-10-24 12:00", "2026-10-25 00:30", "2026-10-26 01:30"},
		"from within the repeat":     {amsterdam + "30 2 * * *", "2026-10-25 01:10", "2026-10-26 01:30"},
		"after the repeat":           {amsterdam + "0 3 * * *", "2026-10-24 12:00", "2026-10-25 02:00"},
		"hourly through the repeat":  {amsterdam + "0 * * * *", "2026-10-24 23:30", "2026-10-25 00:00", "2026-10-25 01:00", "2026-10-25 02:00"},
		"hourly through the skip":    {amsterdam + "30 * * * *", "2026-03-29 00:00", "2026-03-29 00:30", "2026-03-29 01:30"},
		"a day without midnight":     {"TZ=America/Santiago 0 0 * * *", "2026-09-05 12:00", "2026-09-06 04:00", "2026-09-07 03:00"},
		"a change of half an hour":   {"TZ=Australia/Lord_Howe 0 4 * * *", "2026-10-03 00:00", "2026-10-03 17:00"},
		"the end of a far leap year": {amsterdam + "0 12 * * *", "2040-12-30 12:00", "2040-12-31 11:00", "2041-01-01 11:00"},
		"leap days":                  {amsterdam + "0 12 29 2 *", "2028-03-01 00:00", "2032-02-29 11:00"},
	} {
		schedule := Schedule(c[0])
		testenv.Check(t, schedule.validate())
		for i := 2; i < len(c); i++ {
			testenv.Equal(t, name+", after "+c[i-1], schedule.Next(time.Time{}, parseTime(t, c[i-1])), parseTime(t, c[i]))
		}
	}
}

func TestABadCronScheduleIsRefusedWithItsCause(t *testing.T) {
	for schedule, want := range map[Schedule]string{
		"0 3 * *":                     "five fields",
		"0 0 3 * * *":                 "five fields",
		"@reboot":                     "five fields",
		"TZ=UTC":                      "five fields",
		" ":                           "five fields",
		"0 24 * * *":                  "above maximum (23)",
		"0 0 30 2 *":                  "never due",
		"CRON_TZ=Mars/Base 0 0 * * *": `"Mars/Base" is unknown`,
		"CRON_TZ=Local 0 0 * * *":     `"Local" is unknown`,
	} {
		testenv.ErrorContains(t, schedule.validate(), want)
	}
}
