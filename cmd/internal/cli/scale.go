package cli

import (
	"cmp"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/client/deploy"
)

func scaleCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "scale", Short: "Show or set how many machines an app has, and their memory"}
	addAppFlag(cmd)
	return group(cmd, scaleShowCommand(), scaleCountCommand(), scaleMemoryCommand())
}

func scaleShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show [APP]",
		Short:   "Count an app's machines, by process group and region",
		Example: "  rouse scale show hello",
		Args:    cobra.MaximumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := requiredApp(cmd, args)
			if err != nil {
				return err
			}
			machines, err := c.Machines(cmd.Context(), app)
			if err != nil {
				return err
			}
			counts := deploy.Count(machines)
			return show(cmd, counts, func(w io.Writer) {
				rows := [][]string{{"PROCESS", "REGION", "COUNT", "STANDBYS", "PLACED BY REQUESTS", "RUNNING"}}
				for _, n := range counts {
					rows = append(rows, []string{cmp.Or(n.Group, "-"), n.Region, strconv.Itoa(n.Count), strconv.Itoa(n.Standbys), strconv.Itoa(n.OnDemand), strconv.Itoa(n.Running)})
				}
				plaintext.WriteTable(w, rows)
			})
		}),
	}
	addJSONFlag(cmd)
	return cmd
}

func scaleCountCommand() *cobra.Command {
	var s deploy.Scale
	cmd := &cobra.Command{
		Use:   "count N",
		Short: "Create or destroy machines until a region has N",
		Long: `Create or destroy machines until each region named has N of a process group. New
ones copy the newest config, and are booted and checked. Sleeping machines are
destroyed first. Machines that requests placed there are replaced, since they
would not last.`,
		Example: "  rouse scale count 3 --app hello\n  rouse scale count 2 --app hello --region iad,syd",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			if s.Count, err = strconv.Atoi(args[0]); err != nil || s.Count < 0 || s.Count > deploy.MaxCount {
				return usagef("the count is %q: it must be a whole number from 0 to %d", args[0], deploy.MaxCount)
			}
			if s.App, err = requiredApp(cmd, nil); err != nil {
				return err
			}
			s.Client = c
			s.Progress = cmd.OutOrStdout()
			return s.Run(cmd.Context())
		}),
	}
	cmd.Flags().StringSliceVarP(&s.Regions, "region", "r", nil, "the regions (default: the primary region)")
	cmd.Flags().StringVarP(&s.Group, "process-group", "g", "", `the process group (default: the only one, or "app")`)
	cmd.Flags().DurationVar(&s.Timeout, "wait-timeout", deploy.DefaultTimeout, "how long each new machine gets to become ready")
	return cmd
}
