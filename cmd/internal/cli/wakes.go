package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/machine"
)

func wakesCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "wakes [APP]",
		Short: "Show what woke an app lately, and where the time went",
		Long: `Show the latest wakes of an app, or of every app, since their hosts last started.
The times are milliseconds:

  route    from the edge to the machine's host, with any placement
  prepare  until the host began to start the machine
  start    until its process ran
  ready    until it listened, and passed its checks
  respond  until the head of its first response

A wake that is still under way is "pending", and has its times so far.`,
		Example: "  rouse wakes shop\n  rouse wakes --limit 100 --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := chosenApp(cmd, args)
			if err != nil {
				return err
			}
			activity, err := c.Activity(cmd.Context(), app, limit)
			if err != nil {
				return err
			}
			if len(activity.Unreachable) > 0 {
				warn(cmd, []string{"these nodes did not answer, and are left out: " + strings.Join(activity.Unreachable, ", ")})
			}
			return show(cmd, activity.Wakes, func(w io.Writer) { writeWakes(w, activity.Wakes) })
		}),
	}
	addAppFlag(cmd)
	addJSONFlag(cmd)
	cmd.Flags().IntVarP(&limit, "limit", "n", 20, "how many to show, up to 1000")
	return cmd
}

func writeWakes(w io.Writer, wakes []machine.WakeTrace) {
	if len(wakes) == 0 {
		fmt.Fprintln(w, "Nothing has woken lately.")
		return
	}
	phases := []string{"ROUTE", "PREPARE", "START", "READY", "RESPOND"}
	rows := [][]string{slices.Concat([]string{"WHEN", "APP", "HOST", "FROM", "TOTAL"}, phases, []string{"RESULT", "CAUSE"})}
	for _, wake := range wakes {
		wake.AddPendingPhase(time.Now()) // a node of release 1.0.0 reports only the phases that have ended
		times := slices.Repeat([]string{"-"}, len(phases))
		for _, phase := range wake.Phases {
			if i := slices.Index(phases, strings.ToUpper(phase.Name)); i >= 0 {
				times[i] = fmt.Sprintf("%.1f", phase.MS)
			}
		}
		result := cmp.Or(wake.Error, "-")
		if wake.Pending {
			result = "pending"
		}
		cause := wake.Cause
		if wake.Status != 0 {
			result = strconv.Itoa(wake.Status)
		}
		rows = append(rows, slices.Concat([]string{ago(wake.At), wake.App, wake.Host, wake.From, fmt.Sprintf("%.1f ms", wake.MS())}, times,
			[]string{result, strings.Join(strings.Fields(cause.Reason+" "+cause.Method+" "+cause.Path+" "+cause.UserAgent), " ")}))
	}
	plaintext.WriteTable(w, rows)
}
