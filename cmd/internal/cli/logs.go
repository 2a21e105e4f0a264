package cli

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/machine"
)

const timeLayout = "2006-01-02 15:04:05.000"

func logsCommand() *cobra.Command {
	var query client.LogQuery
	cmd := &cobra.Command{
		Use:     "logs [APP]",
		Short:   "Show what an app's machines have printed",
		Example: "  rouse logs hello -f",
		Args:    cobra.MaximumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := requiredApp(cmd, args)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			err = c.Logs(cmd.Context(), app, query, func(line machine.LogLine) {
				if wantsJSON(cmd) {
					_ = json.NewEncoder(out).Encode(line) // a closed pipe ends the process
					return
				}
				fmt.Fprintf(out, "%s %s %-6s %s\n", line.Time.Local().Format(timeLayout), line.Machine, line.Stream, plaintext.Escape(line.Text))
			})
			switch {
			case cmd.Context().Err() != nil:
				return nil // Ctrl-C is how following ends
			case err == nil && query.Follow:
				return errors.New("the node has shut down")
			}
			return err
		}),
	}
	addAppFlag(cmd)
	addJSONFlag(cmd)
	cmd.Flags().BoolVarP(&query.Follow, "follow", "f", false, "keep printing new lines")
	cmd.Flags().IntVarP(&query.Lines, "lines", "n", 100, "how many earlier lines to begin with, up to 10000")
	cmd.Flags().StringVarP(&query.Machine, "machine", "m", "", "only the machine with this id")
	return cmd
}
