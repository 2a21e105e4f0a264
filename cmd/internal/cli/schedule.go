package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"rouse/internal/client/deploy"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// scheduleFlags holds the flags that make a one-off machine a scheduled one.
type scheduleFlags struct {
	when, timezone string
	followReleases bool
}

func (f *scheduleFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.when, "schedule", "", `start it again hourly, daily, weekly, monthly or at an interval such as 10m, or at cron's times, such as "30 3 * * *"`)
	flags.StringVar(&f.timezone, "timezone", "", "the time zone of a cron schedule, such as Europe/Amsterdam (default: UTC)")
	flags.BoolVar(&f.followReleases, "follow-releases", false, "with --schedule, have each deploy give it the new image, variables, files and secrets")
}

// apply schedules a config, which must have its own variables and entrypoint by now.
func (f *scheduleFlags) apply(config machine.Config) (_ machine.Config, err error) {
	switch {
	case f.when == "" && f.timezone != "":
		return config, usagef("--timezone needs a --schedule")
	case f.when == "" && f.followReleases:
		return config, usagef("--follow-releases needs a --schedule")
	case f.followReleases && config.Image != "":
		return config, usagef("--follow-releases runs the app's image: leave out that, or the image %s", config.Image)
	}
	config.Schedule = machine.Schedule(f.when)
	if f.timezone != "" {
		config.Schedule, err = config.Schedule.In(f.timezone)
	}
	if f.followReleases {
		config = deploy.FollowReleases(config)
	}
	return config, withCode(exitUsage, err)
}

// sayNextRun lets the user check that a schedule means what was intended.
func sayNextRun(cmd *cobra.Command, m api.Machine) {
	if next := m.Config.Schedule.Next(m.CreatedAt, time.Now()); !next.IsZero() {
		fmt.Fprintln(cmd.OutOrStdout(), "Its next run is at", next.Local().Format(time.DateTime+" MST"))
	}
}

func describeSchedule(config machine.Config) string {
	if deploy.FollowsReleases(config) {
		return string(config.Schedule) + ", following the app's releases"
	}
	return string(config.Schedule)
}
