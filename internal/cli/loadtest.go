package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"rouse/loadtest"
)

func loadtestCommand() *cobra.Command {
	warm, warmOptions := scenarioCommand("warm", "Measure the proxy's CPU per request, beside nginx", 7, loadtest.Warm)
	warm.Flags().DurationVar(&warmOptions.Duration, "duration", warmOptions.Duration, "the length of a round")
	warm.Flags().IntVar(&warmOptions.Connections, "connections", warmOptions.Connections, "the number of client connections")
	wake, _ := scenarioCommand("wake", "Measure the first request to a sleeping machine, beside its floor", 200, loadtest.Wake)
	return group(&cobra.Command{
		Use:   "loadtest SCENARIO",
		Short: "Measure a node that the test starts on loopback",
		Long:  "Measure a node that the test starts on loopback. Its state is under $TMPDIR.",
	}, warm, wake)
}

type scenario func(context.Context, loadtest.Options) (loadtest.Report, error)

func scenarioCommand(name, short string, rounds int, run scenario) (*cobra.Command, *loadtest.Options) {
	options := &loadtest.Options{Duration: 3 * time.Second, Connections: 64}
	cmd := &cobra.Command{
		Use:     name,
		Short:   short,
		Example: "  rouse loadtest " + name + " --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Progress = cmd.ErrOrStderr()
			report, err := run(cmd.Context(), *options)
			if err != nil {
				return err
			}
			return show(cmd, report, report.WriteText)
		},
	}
	cmd.Flags().IntVar(&options.Rounds, "rounds", rounds, "how often each contender is measured")
	addJSONFlag(cmd)
	return cmd, options
}
